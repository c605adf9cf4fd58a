"""Certificates for the authority, devices and clients. Key usages keep one kind from being used as another."""

from __future__ import annotations

import hashlib
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edgehaul_core.errors import AccessDeniedError
from edgehaul_core.pki.clients import Client
from edgehaul_core.pki.keys import PEM, load_key

AUTHORITY_DAYS = 7300
DEVICE_DAYS = 365
_CLOCK_ALLOWANCE = timedelta(days=1)


def host_name_of(device: str) -> str:
    """Return the name in a device's certificate. It does not depend on the address, so DHCP cannot invalidate it."""
    name = device.casefold()
    label = re.sub("[^a-z0-9]", "-", name)[:30]
    return f"{label}-{hashlib.sha256(name.encode()).hexdigest()[:16]}.device.edgehaul.invalid"


def parse(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def holder_of(certificate: x509.Certificate) -> str:
    return "".join(str(name.value) for name in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def days_left(pem: str) -> float:
    return (parse(pem).not_valid_after_utc - datetime.now(UTC)) / timedelta(days=1)


def for_authority(key: str, name: str) -> str:
    private = load_key(key.encode())
    builder = _builder(name, "authority", private.public_key(), AUTHORITY_DAYS, x509.random_serial_number())
    return _sign(builder.add_extension(x509.BasicConstraints(True, 0), True), _name(name, "authority"), key, signs=True)


def for_device(authority_key: str, authority: str, device: str, request: str) -> str:
    """Issue a device's certificate. Only the public key of the signing request is used."""
    parsed = x509.load_pem_x509_csr(request.encode())
    if not parsed.is_signature_valid:
        raise AccessDeniedError("the device's signing request is not signed by its key")
    builder = _builder(device, "device", parsed.public_key(), DEVICE_DAYS, x509.random_serial_number())
    return _leaf(builder, x509.DNSName(host_name_of(device)), ExtendedKeyUsageOID.SERVER_AUTH, authority_key, authority)


def for_client(authority_key: str, authority: str, name: str, role: str, key: str, days: int) -> str:
    serial = x509.random_serial_number()
    builder = _builder(name, role, load_key(key.encode()).public_key(), days, serial)
    uri = x509.UniformResourceIdentifier(Client(role, f"{serial:x}").uri)
    return _leaf(builder, uri, ExtendedKeyUsageOID.CLIENT_AUTH, authority_key, authority)


def _name(name: str, kind: str) -> x509.Name:
    parts = ((NameOID.ORGANIZATIONAL_UNIT_NAME, f"Edgehaul {kind}"), (NameOID.COMMON_NAME, name))
    return x509.Name([x509.NameAttribute(*part) for part in parts])


def _builder(name: str, kind: str, public_key: Any, days: int, serial: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        subject_name=_name(name, kind),
        public_key=public_key,
        serial_number=serial,
        not_valid_before=(now - _CLOCK_ALLOWANCE).replace(tzinfo=None),
        not_valid_after=(now + timedelta(days=days)).replace(tzinfo=None),
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), False)


def _leaf(
    builder: x509.CertificateBuilder, name: x509.GeneralName, usage: x509.ObjectIdentifier, key: str, authority: str
) -> str:
    builder = (
        builder.add_extension(x509.BasicConstraints(False, None), True)
        .add_extension(x509.SubjectAlternativeName([name]), False)
        .add_extension(x509.ExtendedKeyUsage([usage]), False)
    )
    return _sign(builder, parse(authority).subject, key, signs=False)


def _sign(builder: x509.CertificateBuilder, issuer: x509.Name, key: str, *, signs: bool) -> str:
    private = load_key(key.encode())
    usage = x509.KeyUsage(True, False, False, False, False, signs, False, False, False)
    builder = builder.issuer_name(issuer).add_extension(usage, True)
    builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(private.public_key()), False)
    return builder.sign(private, hashes.SHA256()).public_bytes(PEM).decode()
