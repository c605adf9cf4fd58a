"""A host's certificate is trusted where `ssh` trusts it."""

import base64
import subprocess
from contextlib import contextmanager

import pytest

from edgehaul import AccessDeniedError
from edgehaul.client.ssh.config import resolve
from edgehaul.client.ssh.host_certificates import HostCertificate
from support.machine import keygen
from support.ssh_servers import certify, openssh_output_of, output_of, ssh_server

VALID = ("-h", "-n", "other,127.0.0.1", "-z", "7")


@contextmanager
def certified_host(folder, kind="ed25519", options=VALID):
    """Yields a target and a configuration that trusts only the authority `ca`."""
    key, authority = keygen(folder / "host", kind=kind), keygen(folder / "ca", kind=kind)
    (folder / "known").write_text(f"@cert-authority 127.0.0.* {(folder / 'ca.pub').read_text()}")
    with ssh_server("openssh", f"HostKey {key}\nHostCertificate {certify(authority, key, *options)}") as server:
        (folder / "config").write_text(
            f"UserKnownHostsFile {folder}/known\nIdentityFile {server.folder}/id\nIdentityAgent none\nBatchMode yes\n"
        )
        yield f"pi@127.0.0.1:{server.port}", folder / "config"


def assert_both_refuse(host, reason):
    assert openssh_output_of("echo in", *host) is None
    with pytest.raises(AccessDeniedError, match=reason):
        output_of("echo in", *host)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_certified_host_needs_no_key_on_record(tmp_path, kind):
    with certified_host(tmp_path, kind) as host:
        assert output_of("echo in", *host) == openssh_output_of("echo in", *host) == "in"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ((*VALID, "-V", "20200101:20200102"), "its certificate has expired"),
        (("-h", "-n", "other"), "its certificate does not name 127.0.0.1"),
        (("-h", "-n", "127.0.0.*"), "its certificate does not name 127.0.0.1"),
    ],
)
def test_a_faulty_certificate_counts_for_nothing(tmp_path, options, reason):
    with certified_host(tmp_path, options=options) as host:
        assert_both_refuse(host, f"is not known.*{reason}")
        with (tmp_path / "known").open("a") as known:
            known.write(f"* {(tmp_path / 'host.pub').read_text()}")
        assert output_of("echo in", *host) == openssh_output_of("echo in", *host) == "in"


def test_the_authority_must_be_trusted_for_that_host_and_nothing_revoked(tmp_path):
    with certified_host(tmp_path) as host:
        known, config, authority = tmp_path / "known", host[1], (tmp_path / "ca.pub").read_text()
        trusted, settings = known.read_text(), config.read_text()
        stranger = keygen(tmp_path / "stranger").with_suffix(".pub").read_text()
        (tmp_path / "serials").write_text("serial: 7\n")
        subprocess.run(["ssh-keygen", "-qkf", "krl", "-s", "ca.pub", "serials"], cwd=tmp_path, check=True)
        for on_record, setting, reason in (
            (f"@cert-authority * {stranger}@cert-authority other {authority}", "", "is not known"),
            (f"{trusted}@revoked * {authority}", "", "revoked"),
            (trusted, f"RevokedHostKeys {tmp_path}/krl", "revoked"),
            (trusted, f"RevokedHostKeys {tmp_path}/ca.pub", "revoked"),
            (trusted, "CASignatureAlgorithms rsa-sha2-512", "is signed with ssh-ed25519"),
        ):
            known.write_text(on_record)
            config.write_text(settings + setting)
            assert_both_refuse(host, reason)


def test_a_users_certificate_or_an_altered_one_vouches_for_no_host(tmp_path):
    """sshd will not show either, so they are judged without a connection."""
    (tmp_path / "config").touch()
    trust = resolve("board", tmp_path / "config").trust
    key, authority = keygen(tmp_path / "host"), keygen(tmp_path / "ca")
    of_user, of_host = (
        base64.b64decode(certify(authority, key, "-n", "board", *kind).read_text().split()[1]) for kind in ((), ("-h",))
    )
    assert HostCertificate.parse(of_host).fault(trust) is None
    assert HostCertificate.parse(of_user).fault(trust) == "is not a plain host certificate"
    assert HostCertificate.parse(of_host.replace(b"board", b"bored")) is None
