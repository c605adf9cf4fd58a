"""Whatever `ssh board` reaches, Edgehaul reaches, and nothing else. Both are run against the same real servers."""

import getpass
import os
import pwd
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from edgehaul import AccessDeniedError, UnreachableError
from edgehaul.client.ssh.config import resolve
from edgehaul_core.errors import ConfigError
from support import tools
from support.machine import keygen
from support.ssh_servers import Typing, certify, openssh_output_of, output_of, ssh_server

WHO = 'echo "$USER@$SERVER from ${SSH_CLIENT%% *}"'
# Each configuration ends with this.
DEFAULTS = """
Host gate
  Port {gate}
Host *
  HostName 127.0.0.1
  Port {a}
  User pi
  IdentityAgent none
  UserKnownHostsFile {f}/known
  GlobalKnownHostsFile /dev/null
  BatchMode yes
"""
KEY = "  IdentityFile {f}/id\n"
FEDORA = (
    "Match final all\n Include {f}/crypto-policies.config\n GSSAPIAuthentication yes\n ForwardX11Trusted yes\n"
    " SendEnv LANG LC_CTYPE\n"
)
POLICY = (
    "Ciphers aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes256-ctr\nRequiredRSASize 2048\n"
    "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org,ecdh-sha2-nistp256\n"
)
PASS_SOCKET = (
    "import socket, sys\n"
    "made = socket.create_connection((sys.argv[1], int(sys.argv[2])))\n"
    "socket.send_fds(socket.socket(fileno=1), [b'0'], [made.fileno()])\n"
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The values for a configuration's fields. `f` is a folder of keys, known_hosts files and included files."""
    folder = tmp_path_factory.mktemp("lab")
    with ExitStack() as running:
        servers = {
            name: running.enter_context(ssh_server("openssh", f"SetEnv SERVER={name}")) for name in ("a", "b", "gate")
        }
        key, a = keygen(folder / "id"), servers["a"]
        for server in servers.values():
            server.authorize(key)
        known = "".join(
            f"[127.0.0.1]:{server.port},[localhost]:{server.port} {server.host_key}" for server in servers.values()
        )
        files = {
            "known": known,
            "with space/known hosts": known,
            "known-127.0.0.1": known,
            "aliased": f"board-7 {a.host_key}",
            "portless": f"127.0.0.1 {a.host_key}",
            "changed": f"* {servers['b'].host_key}",
            "revoked": f"# withdrawn\n{a.host_key}",
            "ssh_config.d/50-redhat.conf": FEDORA.format(f=folder),
            "crypto-policies.config": POLICY,
            "b.conf": f"Port {servers['b'].port}\nHost unrelated\n User nobody\n",
            "pass_socket.py": PASS_SOCKET,
            "plain": f"IdentityFile {key}\nUserKnownHostsFile {folder}/known\nUser pi\nIdentityAgent none\n",
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        subprocess.run(["ssh-keygen", "-qkf", folder / "krl", a.folder / "host.pub"], check=True)
        for name in ("with space/my key", f"board-pi-127.0.0.1-{a.port}-%", f"{getpass.getuser()}-{os.getuid()}"):
            shutil.copy(key, folder / name)
        certify(a.folder / "ca", keygen(folder / "signed"), "-n", "pi").rename(folder / "board.crt")
        from_home = os.path.relpath(folder, os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir))
        ports = {name: server.port for name, server in servers.items()}
        yield {"f": folder, "from_home": from_home, "python": sys.executable, "servers": servers, **ports}


@pytest.fixture
def configure(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB", str(lab["f"]))

    def write(text):
        # Any key that is named replaces the default ones, which are those of whoever runs the tests.
        whole = f"{text}\n{DEFAULTS}{'' if 'IdentityFile' in text else KEY}"
        (tmp_path / "config").write_text(whole.format(**lab))
        return tmp_path / "config"

    return write


def logins(lab):
    """How many logins each server has had, which tells the route."""
    return Counter(
        {name: (each.folder / "log").read_text().count("Accepted ") for name, each in lab["servers"].items()}
    )


# A row gives a configuration, the login that it leads to, and the other servers on the way.
REACHED = {
    "fedora": ("IgnoreUnknown RequiredRSASize\nInclude {f}/ssh_config.d/*.conf", "pi@a"),
    "match final": ("Match final host 127.0.0.1\n BindAddress 127.0.0.5", "pi@a from 127.0.0.5"),
    "capitalised criterion": ("Match Host other\n Port {b}", "pi@a"),
    "capitalised criterion that matches": ("Match OriginalHost board\n Port {b}", "pi@b"),
    "host=": ("Match host=other\n Port {b}\nMatch host=board\n User me", "me@a"),
    "match exec": ('Match exec "test %n = other"\n User me\nMatch !exec false\n Port {b}', "pi@b"),
    "patterns": ("Host b* !board\n User me\nHost b?ard\n  port={b} # the spare", "pi@b"),
    "include in a block": ("Host other\n Include {f}/b.conf\nHost board\n User me", "me@a"),
    "include ends its blocks": ("Host board\n Include {f}/b.conf\n User me", "me@b"),
    "upper case name": ("HostName LocalHost\nAddressFamily inet", "pi@a"),
    "canonical": ("CanonicalizeHostname yes\nMatch canonical all\n BindAddress 127.0.0.6", "pi@a from 127.0.0.6"),
    "key with a variable": ("IdentityFile ${{LAB}}/id", "pi@a"),
    "key with spaces": ('IdentityFile "{f}/with space/my key"', "pi@a"),
    "key with remote tokens": ("IdentityFile {f}/%n-%r-%h-%p-%%", "pi@a"),
    "key with local tokens": ("IdentityFile %d/{from_home}/%u-%i", "pi@a"),
    "key under home": ("IdentityFile none\nIdentityFile ~/{from_home}/id", "pi@a"),
    "certificate": ("IdentityFile {f}/signed\nCertificateFile ${{LAB}}/%n.crt", "pi@a"),
    "known hosts with spaces": ('UserKnownHostsFile {f}/missing "{f}/with space/known hosts"', "pi@a"),
    "known hosts with tokens": ("UserKnownHostsFile ${{LAB}}/known-%h", "pi@a"),
    "global known hosts": ("UserKnownHostsFile none\nGlobalKnownHostsFile /dev/null ~/{from_home}/known", "pi@a"),
    "known without its port": ("UserKnownHostsFile {f}/portless", "pi@a"),
    "host key alias": ("HostKeyAlias Board-7\nUserKnownHostsFile {f}/aliased", "pi@a"),
    "known hosts command": ("UserKnownHostsFile none\nKnownHostsCommand /bin/cat '{f}/known-%h'", "pi@a"),
    "checking off": ("StrictHostKeyChecking no\nUserKnownHostsFile /dev/null", "pi@a"),
    "unwritable known hosts": ("StrictHostKeyChecking no\nUserKnownHostsFile {f}/id/known", "pi@a"),
    "unreadable known hosts": ("UserKnownHostsFile {f}/known {f}", "pi@a"),
    "loopback unchecked": ("NoHostAuthenticationForLocalhost yes\nUserKnownHostsFile {f}/changed", "pi@a"),
    "another key is revoked": ("RevokedHostKeys {f}/krl\nPort {b}", "pi@b"),
    "jump": ("Host board\n ProxyJump gate\n ProxyCommand false", "pi@a", "gate"),
    "jump with tokens": ("Host board\n ProxyJump %r@gate", "pi@a", "gate"),
    "jump chain": ("Host board\n ProxyJump ssh://me@gate,ssh://pi@127.0.0.1:{b}", "pi@a", "gate", "b"),
    "jump of a jump": ("Host board\n ProxyJump b\nHost b\n Port {b}\n ProxyJump gate", "pi@a", "gate", "b"),
    "jump to IPv6 form": ("Host board\n ProxyJump me@[::1]:{gate}", "pi@a", "gate"),
    "no jump": ("Host board\n ProxyJump none\nHost *\n ProxyJump gate", "pi@a"),
    "no command": ("Host board\n ProxyCommand none\nHost *\n ProxyJump gate", "pi@a"),
    "command": (
        "ProxyCommand ssh -F {f}/plain -W %h:%p -p {gate} %r@127.0.0.1 # 100%% %n\nProxyJump b",
        "pi@a",
        "gate",
    ),
    "command that passes a socket": ("ProxyCommand {python} {f}/pass_socket.py %h %p\nProxyUseFdpass yes", "pi@a"),
}


@pytest.mark.field_report("paramiko/paramiko#2361")
@pytest.mark.field_report("paramiko/paramiko#2632")
@pytest.mark.parametrize("name", REACHED)
def test_the_same_machine_is_reached_by_the_same_route(lab, configure, name):
    text, login, *gates = REACHED[name]
    config, expected = configure(text), login if " from " in login else f"{login} from 127.0.0.1"
    for client in (openssh_output_of, output_of):
        before = logins(lab)
        assert client(WHO, "board", config) == expected
        assert set(logins(lab) - before) == {expected.split()[0].partition("@")[2], *gates}


def test_proxy_jump_none_leaves_a_later_proxy_command_as_ssh_leaves_it(lab, configure):
    """OpenSSH's versions differ on this, so only the agreement is asserted."""
    relay = "ProxyCommand ssh -F {f}/plain -W %h:%p -p {gate} 127.0.0.1"
    config, before = configure(f"Host board\n ProxyJump none\nHost *\n {relay}"), logins(lab)
    theirs = openssh_output_of(WHO, "board", config), logins(lab) - before
    before = logins(lab)
    assert (output_of(WHO, "board", config), logins(lab) - before) == theirs


def test_the_targets_user_and_port_outrank_the_configuration_and_are_matched_by_it(lab, configure):
    config, target = configure("Match user me\n BindAddress 127.0.0.7"), f"me@board:{lab['b']}"
    assert output_of(WHO, target, config) == openssh_output_of(WHO, target, config) == "me@b from 127.0.0.7"


REFUSED = {
    "unknown keyword": ("LogLevel QUIET\nHostNmae x", ConfigError, "line 2: Bad configuration option: hostnmae"),
    "unknown criterion": ("Match weather fine\n Port {b}", ConfigError, "Unsupported Match attribute weather"),
    "unset variable": ("IdentityFile ${{NOT_SET}}/id", ConfigError, "NOT_SET.* has no value"),
    "unknown token": ("ProxyCommand true %z", ConfigError, "'%z' has no value"),
    "other address family": ("AddressFamily inet6", UnreachableError, "SSH to pi@127.0.0.1"),
    "unknown key": ("StrictHostKeyChecking yes\nUserKnownHostsFile none", AccessDeniedError, "is not known"),
    "changed key": ("UserKnownHostsFile {f}/changed", AccessDeniedError, "has changed"),
    "changed key by command": (
        "UserKnownHostsFile none\nStrictHostKeyChecking accept-new\nKnownHostsCommand /bin/cat {f}/changed",
        AccessDeniedError,
        "has changed",
    ),
    "failing command": ("KnownHostsCommand /bin/false", ConfigError, "failed with status 1"),
    "revoked key": ("RevokedHostKeys {f}/revoked", AccessDeniedError, "revoked"),
    "revoked on loopback": (
        "NoHostAuthenticationForLocalhost yes\nRevokedHostKeys {f}/krl",
        AccessDeniedError,
        "revoked",
    ),
    "loopback behind a jump": (
        "Host board\n ProxyJump gate\n NoHostAuthenticationForLocalhost yes\n UserKnownHostsFile none",
        AccessDeniedError,
        "is not known",
    ),
    "revocation list": ("RevokedHostKeys {f}/krl", AccessDeniedError, "revoked"),
    "revocations that are no keys": ("RevokedHostKeys {f}/known", ConfigError, "not a public key"),
    "missing revocations": ("RevokedHostKeys {f}/missing", ConfigError, "cannot be read"),
    "other algorithm": ("HostKeyAlgorithms rsa-sha2-512", UnreachableError, "no acceptable host key"),
    "no such key": ("IdentityFile {f}/signed", AccessDeniedError, "did not let"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_ssh_refuses_is_refused_with_the_reason(configure, name):
    text, error, reason = REFUSED[name]
    config = configure(text)
    assert openssh_output_of(WHO, "board", config) is None
    with pytest.raises(error, match=reason):
        output_of(WHO, "board", config)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("BindInterface lo", "BindInterface .* not supported"),
        ("ProxyCommand -", "not supported"),
        ("UserKnownHostsFile {f}/known relative", "one file or several"),
        ("Host board\n ProxyJump gate\nHost gate\n ProxyJump board", "more than 8 jumps"),
        ("HostKeyAlgorithms ssh-rsa", "allows none"),
    ],
)
def test_a_setting_that_cannot_be_honoured_stops_the_connection(lab, configure, text, reason):
    before = logins(lab)
    with pytest.raises(ConfigError, match=reason):
        output_of(WHO, "board", configure(text))
    assert logins(lab) == before


def test_a_missing_configuration_and_one_that_includes_itself_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        resolve("board", tmp_path / "config")
    (tmp_path / "config").write_text(f"Include {tmp_path}/config")
    with pytest.raises(ConfigError, match="recursive"):
        resolve("board", tmp_path / "config")


def test_the_connection_hash_and_local_names_expand_as_in_ssh(configure):
    config = configure("ProxyJump gate\nIdentityFile /%C/%l/%L/%k\nControlPath /%C/%l/%L/%k")
    printed = subprocess.check_output([tools.program("ssh"), "-GTF", config, "board"], text=True).splitlines()
    assert f"controlpath {resolve('board', config).credentials.identity_files[0]}" in printed


@pytest.mark.parametrize("hashed", ["yes", "no"])
def test_a_new_key_is_recorded_so_that_ssh_finds_it(configure, tmp_path, hashed):
    known = tmp_path / "new folder" / "known"
    config = configure(f'UserKnownHostsFile "{known}"\nHashKnownHosts {hashed}')
    assert output_of(WHO, "board", config, Typing(None)) == openssh_output_of(WHO, "board", config)
    assert known.read_text().startswith("|1|") == (hashed == "yes")


def test_ssh_runs_once_for_each_hop_and_has_a_deadline(configure, tmp_path, monkeypatch):
    config = configure(f'Match exec "echo %n >> {tmp_path}/asked"\nHost board\n ProxyJump gate')
    assert output_of(WHO, "board", config)
    assert (tmp_path / "asked").read_text().split() == ["board", "gate"]
    monkeypatch.setattr("edgehaul.client.ssh.openssh.HELPER_TIMEOUT_S", 0.3)
    with pytest.raises(UnreachableError, match=r"did not end within 0\.3 s"):
        resolve("board", configure('Match exec "sleep 1"'))


class TestWithoutSsh:
    @pytest.fixture(autouse=True)
    def host(self, lab, tmp_path, monkeypatch):
        """A host with no programs, whose user has a key, and whose system has Debian's stock configuration."""
        self.own, self.system = tmp_path / "a 100% home/.ssh", tmp_path / "etc"
        self.own.mkdir(parents=True)
        (self.system / "ssh_config.d").mkdir(parents=True)
        (self.system / "ssh_config").write_text(
            "Include /etc/ssh/ssh_config.d/*.conf\nHost *\n#   Port 22\n    SendEnv LANG LC_*\n    HashKnownHosts yes\n"
        )
        shutil.copy(lab["f"] / "id", self.own / "id_ed25519")
        shutil.copy(lab["f"] / "known", self.own / "known_hosts")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("HOME", str(self.own.parent))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        monkeypatch.setattr("edgehaul.client.ssh.without_openssh.SYSTEM_FOLDER", self.system)

    def test_a_plain_target_works(self, lab):
        assert output_of(WHO, f"pi@LocalHost:{lab['b']}", None) == "pi@b from 127.0.0.1"

    def test_dropbears_client_is_not_taken_for_openssh(self, lab, tmp_path):
        (tmp_path / "dbclient").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "dbclient").chmod(0o755)
        (tmp_path / "ssh").symlink_to("dbclient")
        assert output_of(WHO, f"pi@127.0.0.1:{lab['a']}", None) == "pi@a from 127.0.0.1"

    @pytest.mark.parametrize("text", ["Host localhost\n  hostname=elsewhere", "Include more", "\tProxyJump gate"])
    @pytest.mark.parametrize("is_own", [True, False])
    def test_a_name_that_a_configuration_may_redirect_is_refused(self, lab, caplog, text, is_own):
        (file := self.own / "config" if is_own else self.system / "ssh_config.d/lab.conf").write_text(text)
        with pytest.raises(ConfigError, match="localhost may name another machine"):
            resolve("pi@localhost", None)
        assert resolve("pi@localhost", Path(os.devnull)).host == "localhost"
        assert resolve("pi@127.0.0.1", None).host == "127.0.0.1" and str(file) in caplog.text

    def test_the_devices_own_configuration_is_never_ignored(self, lab):
        with pytest.raises(ConfigError, match="no `ssh` on this host to read"):
            resolve("pi@127.0.0.1", lab["f"] / "plain")
