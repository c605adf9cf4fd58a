"""Connects to the direct port with mutual TLS, and diagnoses a failed connection."""

from __future__ import annotations

import socket
import ssl
from datetime import UTC, datetime

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from edgehaul.client.pki import certificates
from edgehaul.client.pki.credentials import Credentials
from edgehaul.common.addresses import HostPort
from edgehaul_core.errors import AccessDeniedError, EdgehaulError, UnreachableError
from edgehaul_core.wire.services import CLIENT_OPTIONS

_LOOK_TIMEOUT_S = 1.5
_RENEW = "Run `deploy access renew`, which needs SSH."


def open_channel(device: str, address: HostPort, credentials: Credentials) -> grpc.Channel:
    parts = (credentials.authority, credentials.key, credentials.certificate)
    tls = grpc.ssl_channel_credentials(*(part.encode() for part in parts))
    options = (*CLIENT_OPTIONS, ("grpc.ssl_target_name_override", certificates.host_name_of(device)))
    return grpc.secure_channel(f"dns:///{address}", tls, options)


def diagnose(device: str, address: HostPort, held: list[Credentials]) -> EdgehaulError:
    """Find the cause of a failed handshake, which gRPC hardly reports, from the certificate that the port presents."""
    try:
        shown = _certificate_at(address)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        return UnreachableError(f"nothing answers at {address}: {cause}", hint="Check the device and its address.")
    ours = next((credentials for credentials in held if _issued(shown, credentials)), None)
    if ours is None:
        return AccessDeniedError(
            f"this host holds no credentials from the authority that the device at {address} belongs to",
            hint="Ask its owner for `deploy access grant`, and use `deploy access import` or EDGEHAUL_CREDENTIALS.",
        )
    if (other := certificates.holder_of(shown)).casefold() != device.casefold():
        return AccessDeniedError(f"the device at {address} is {other!r}, not {device!r}", hint="Correct its address.")
    if shown.not_valid_after_utc < datetime.now(UTC):
        return AccessDeniedError(
            f"the device's certificate expired on {shown.not_valid_after_utc:%Y-%m-%d}", hint=_RENEW
        )
    if shown.not_valid_before_utc > datetime.now(UTC):
        return AccessDeniedError("the device's certificate is not valid yet", hint="Check this host's clock.")
    if certificates.days_left(ours.certificate) < 0:
        return AccessDeniedError("this host's access has expired", hint="Ask the fleet's owner to grant it again.")
    return AccessDeniedError(
        f"the device at {address} refused a valid certificate, as it does when its clock is wrong",
        hint="A board with no battery starts in 1970. Set its clock; SSH still reaches it, and its models still serve.",
    )


def _certificate_at(address: HostPort) -> x509.Certificate:
    """Fetch the port's certificate unverified. No data is sent, and the caller must verify the certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection((address.host, address.port), _LOOK_TIMEOUT_S) as raw,
        context.wrap_socket(raw) as tls,
    ):
        return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True) or b"")


def _issued(certificate: x509.Certificate, credentials: Credentials) -> bool:
    try:
        certificate.verify_directly_issued_by(certificates.parse(credentials.authority))
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True
