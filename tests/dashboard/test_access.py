"""Who may read the dashboard."""

from base64 import b64encode

import pytest

from edgehaul.fleet.dashboard.access import Access
from edgehaul.fleet.dashboard.server import listen
from edgehaul_core.errors import ConflictError, UsageError

TOKEN = "0123456789abcdef:x"
PATHS = ("/", "/api/", "/metrics", "/static/live.js")


def test_on_loopback_it_answers_only_to_loopback_names_and_only_reads(show):
    shown = show()
    for host in ("localhost", f"localhost:{shown.port}", "127.0.0.1:9000", "[::1]:9000"):
        assert shown.ask("/", Host=host).status == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "a@localhost", ""):
        assert {shown.ask(path, Host=host).status for path in PATHS} == {403}
    assert {shown.ask(path, method).status for path in PATHS for method in ("POST", "PUT", "DELETE")} == {405}
    headers = shown.ask("/").headers
    assert "default-src 'none'" in headers["Content-Security-Policy"] and headers["Referrer-Policy"] == "no-referrer"


def test_a_token_serves_as_a_bearer_token_or_as_a_password(show):
    shown = show(host="dashboard.example", token=TOKEN)

    def statuses(authorization):
        return {shown.ask(path, Host="dashboard.example", Authorization=authorization).status for path in PATHS}

    assert statuses(f"Bearer {TOKEN}") == statuses(f"Basic {b64encode(f'me:{TOKEN}'.encode()).decode()}") == {200}
    for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}é", "Basic é", "Basic a", TOKEN):
        assert statuses(wrong) == {401}
    assert shown.ask(f"/?token={TOKEN}").headers["WWW-Authenticate"].startswith("Basic")


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", None), ("", None), ("::", ""), ("127.0.0.1", "short")])
def test_another_address_needs_a_token_and_a_token_must_be_long(host, token):
    with pytest.raises(UsageError, match="token"):
        Access(host, token)


def test_a_port_in_use_is_a_clear_error(show):
    port = show().port
    with pytest.raises(ConflictError, match=f"port {port} of 127.0.0.1 is in use"):
        listen("127.0.0.1", port)
