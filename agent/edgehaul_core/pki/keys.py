"""Keys and certificates as PEM, and signatures. The only module under `agent/` that needs cryptography."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from datetime import timezone
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from edgehaul_core.errors import ConfigError

PEM = serialization.Encoding.PEM
_PUBLIC_FORMAT = serialization.PublicFormat.SubjectPublicKeyInfo
_ECDSA_KEYS = (ec.EllipticCurvePrivateKey, ec.EllipticCurvePublicKey)


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def load_key(pem: bytes) -> Any:
    return serialization.load_pem_private_key(pem, None)


def signing_request(key: bytes) -> str:
    """Return a signing request with no names. It only proves possession of the key; the authority sets the names."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(load_key(key), hashes.SHA256()).public_bytes(PEM).decode()


def expiry_unix_s(certificate: str, key: bytes) -> float:
    """Return when the certificate expires. Raises ConfigError unless `certificate` is for `key`."""
    parsed: Any = x509.load_pem_x509_certificate(certificate.encode())
    if parsed.public_key().public_numbers() != load_key(key).public_key().public_numbers():
        raise ConfigError("the certificate is not for this key")
    # The cryptography packages of boards' own systems are too old to have the attribute with a time zone.
    expires = getattr(parsed, "not_valid_after_utc", None) or parsed.not_valid_after.replace(tzinfo=timezone.utc)
    return float(expires.timestamp())


def public_key_of(private_key: str) -> str:
    return _public_pem(_signer(private_key).public_key())


def checked_public_key(pem: str) -> str:
    """Return the key as canonical PEM. Raises ConfigError unless it can verify releases."""
    return _public_pem(_verifier(pem))


def fingerprint(public_key: str) -> str:
    """The start of the SHA-256 of the key's DER form, for people to compare."""
    der = _verifier(public_key).public_bytes(serialization.Encoding.DER, _PUBLIC_FORMAT)
    return hashlib.sha256(der).hexdigest()[:16]


def sign(private_key: str, message: bytes) -> bytes:
    key = _signer(private_key)
    return bytes(key.sign(message, *_scheme(key)))


def verifies(public_key: str, signature: bytes, message: bytes) -> bool:
    key = _verifier(public_key)
    try:
        key.verify(signature, message, *_scheme(key))
    except InvalidSignature:
        return False
    return True


def _signer(pem: str) -> Any:
    return _loaded(load_key, pem, "private key without a passphrase")


def _verifier(pem: str) -> Any:
    return _loaded(serialization.load_pem_public_key, pem, "public key")


def _loaded(load: Callable[[bytes], Any], pem: str, kind: str) -> Any:
    try:
        key = load(pem.encode())
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise ConfigError(f"it is not a PEM {kind}") from error
    if not isinstance(key, (*_ECDSA_KEYS, ed25519.Ed25519PrivateKey, ed25519.Ed25519PublicKey)):
        raise ConfigError("it is neither an ECDSA nor an Ed25519 key")
    return key


def _scheme(key: Any) -> tuple[Any, ...]:
    return (ec.ECDSA(hashes.SHA256()),) if isinstance(key, _ECDSA_KEYS) else ()


def _public_pem(key: Any) -> str:
    return str(key.public_bytes(PEM, _PUBLIC_FORMAT).decode())
