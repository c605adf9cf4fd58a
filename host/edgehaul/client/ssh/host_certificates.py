"""The certificate in which a host may show its key."""

from __future__ import annotations

import base64
import time
from contextlib import suppress
from dataclasses import dataclass

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as ssh

from edgehaul.client.ssh.config import Trust

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class HostCertificate:
    """A certificate whose signature is sound. `line` is its text, and `authority` its signer's key in base64."""

    line: str
    authority: str
    algorithm: str
    content: ssh.SSHCertificate

    @classmethod
    def parse(cls, blob: bytes) -> HostCertificate | None:
        with suppress(ValueError, InvalidSignature, UnsupportedAlgorithm, NotImplementedError):
            line = paramiko.Message(blob).get_string() + b" " + base64.b64encode(blob)
            if isinstance(content := ssh.load_ssh_public_identity(line), ssh.SSHCertificate):
                content.verify_cert_signature()
                signer = content.signature_key()
                authority = signer.public_bytes(ssh.Encoding.OpenSSH, ssh.PublicFormat.OpenSSH).split()[1]
                # cryptography does not tell the algorithm. It starts the signature, which follows the signer's key.
                signature = paramiko.Message(blob.rpartition(base64.b64decode(authority))[2]).get_string()
                return cls(line.decode(), authority.decode(), paramiko.Message(signature).get_text(), content)
        return None

    def fault(self, trust: Trust) -> str | None:
        """Say why it does not vouch for the host. Whether its authority is trusted is for the caller to decide."""
        if self.content.type != ssh.SSHCertificateType.HOST or self.content.critical_options:
            return "is not a plain host certificate"
        if not self.content.valid_after <= time.time() < self.content.valid_before:
            return "has expired, or is not valid yet"
        # Versions of OpenSSH disagree on patterns and on an empty list, so only what all of them accept counts.
        if trust.principal.encode() not in self.content.valid_principals:
            return f"does not name {trust.principal}"
        if self.algorithm not in trust.authority_algorithms:
            return f"is signed with {self.algorithm}, which CASignatureAlgorithms does not allow"
        return None
