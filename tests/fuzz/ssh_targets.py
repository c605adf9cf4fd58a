"""What the SSH client parses: the output of `ssh -G`, known_hosts, key files and a host's certificate."""

import base64

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgehaul.client.ssh.config import destination_from
from edgehaul.client.ssh.host_certificates import HostCertificate
from edgehaul.client.ssh.identities import certifies, public_blob
from edgehaul.client.ssh.known_hosts import parse_entries
from edgehaul.client.ssh.openssh import Settings
from edgehaul_core.errors import UsageError

_PLAIN = "hostname board\nport 22\nuser pi\n"
_TRUST = destination_from(Settings.parse(_PLAIN), "board").trust
_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
_PUBLIC = _KEY.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)


def settings(content, folder):
    route = destination_from(Settings.parse(content.decode(errors="surrogateescape")), "board").route
    assert route.jump is None or route.proxy_command is None


def settings_seeds(folder):
    more = (
        "proxyjump ssh://gate,%r@[::1]:23\nconnecttimeout 4",
        "proxycommand nc %h %p 100%%\nidentityagent $AGENT",
        "identityfile ~/%n/${PATH}\nuserknownhostsfile /a b/c ~/d",
    )
    return [(_PLAIN + text).encode() for text in more]


def known_hosts(content, folder):
    if not list(parse_entries(content.decode(errors="replace"), "[board]:23", None)):
        raise UsageError("no line names the host")


def known_hosts_seeds(folder):
    hashed = paramiko.HostKeys.hash_host("[board]:23", base64.b64encode(bytes(20)).decode())
    return [f"{names} k AAAA".encode() for names in (hashed, "@revoked [b?ard]:*,!other", "# note\n*")]


def key(content, folder):
    if not (blob := public_blob(content)):
        raise UsageError("it holds no key")
    certifies(blob, base64.b64decode(_PUBLIC.split()[1]))


def key_seeds(folder):
    builder = serialization.SSHCertificateBuilder().public_key(_KEY.public_key()).valid_principals([b"board"])
    builder = builder.type(serialization.SSHCertificateType.HOST).valid_after(0).valid_before(2**40)
    private = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    return [_PUBLIC, builder.sign(_KEY).public_bytes(), _KEY.private_bytes(*private)]


def certificate(content, folder):
    if (parsed := HostCertificate.parse(content)) is None:
        raise UsageError("it is not a sound certificate")
    parsed.fault(_TRUST)


def certificate_seeds(folder):
    return [public_blob(key_seeds(folder)[1])]
