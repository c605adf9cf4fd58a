"""Keys and certificates as PEM. The only module under `agent/` that needs cryptography."""

from __future__ import annotations

from datetime import timezone
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from edgehaul_core.errors import ConfigError

PEM = serialization.Encoding.PEM


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def load_key(pem: bytes) -> Any:
    return serialization.load_pem_private_key(pem, None)


def signing_request(key: bytes) -> str:
    """It proves only that the key is held; the authority chooses the names."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(load_key(key), hashes.SHA256()).public_bytes(PEM).decode()


def expiry_unix_s(certificate: str, key: bytes) -> float:
    """Raises ConfigError unless `certificate` is for `key`."""
    parsed: Any = x509.load_pem_x509_certificate(certificate.encode())
    if parsed.public_key().public_numbers() != load_key(key).public_key().public_numbers():
        raise ConfigError("the certificate is not for this key")
    # Boards' own packages predate the attribute that has a time zone.
    expires = getattr(parsed, "not_valid_after_utc", None) or parsed.not_valid_after.replace(tzinfo=timezone.utc)
    return float(expires.timestamp())
