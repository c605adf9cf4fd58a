import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgehaul.fleet.monitoring import webhook
from edgehaul.fleet.monitoring.events import Event
from edgehaul.fleet.monitoring.metrics import exposition
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.fleet.monitoring.webhook import Webhook
from edgehaul_core.errors import UsageError
from support.board import wait_until
from support.snapshots import TRAFFIC, lost, model, seen

EVENT = Event(1.0, "a", "state", None, "degraded: <!channel>")
DRIP = 0


@pytest.fixture
def receiver():
    """Answers with each of `statuses` in turn, and then with 200. DRIP is an answer that never ends."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            status = server.statuses.pop(0) if server.statuses else 200
            while status == DRIP and not ended.wait(0.01):
                self.wfile.write(b"H")
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    ended = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.handle_error = [], [], lambda *_: None
        server.url = f"http://127.0.0.1:{server.server_port}/hook?key=SECRET"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        ended.set()
        server.shutdown()


def test_an_event_is_posted_again_after_a_stall_and_a_server_error(receiver):
    receiver.statuses = [DRIP, 503]
    with Webhook(receiver.url, timeout_s=0.5, retry_after_s=(0,) * 5) as hook:
        hook.send(EVENT)
        wait_until(lambda: len(receiver.posts) >= 3)
    path, body = receiver.posts[-1]
    assert (path, body["device"], body["kind"], body["detail"]) == ("/hook?key=SECRET", "a", "state", EVENT.text)
    assert body["text"].startswith("a: degraded") and "<" not in body["text"]


def test_a_redirect_and_a_full_queue_are_reported_without_the_secret(receiver, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "MAX_WAITING", 2)
    receiver.statuses = [307]
    hook = Webhook(receiver.url)
    for _ in range(5):
        hook.send(EVENT)
    with hook:
        wait_until(lambda: len(receiver.posts) == 2)
    assert [path for path, _ in receiver.posts] == ["/hook?key=SECRET"] * 2
    assert "redirects are not followed" in caplog.text and caplog.text.count("are dropped") == 1
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize("url", ["ftp://h/SECRET", "SECRET", "http:///SECRET", "http://h:SECRET", "http://u:SECRET@h"])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(UsageError) as refusal:
        Webhook(url)
    assert "SECRET" not in str(refusal.value)


def test_metrics_use_base_units_and_leave_out_what_is_not_known():
    models = [model('a"\nb', traffic=TRAFFIC)]
    text = exposition([seen("a", models, temperature=None), lost("dead", models), DeviceSnapshot("new")]).decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def of(device):
        return {(s.name[9:], s.labels.get("le")): s.value for s in samples if s.labels["device"] == device}

    expected = {
        ("up", None): 1,
        ("clock_hertz", None): 1.5e9,
        ("load_ratio", None): 0.8,
        ("model_requests_total", None): 10,
        ("model_latency_seconds_bucket", "0.0025"): 1,
        ("model_latency_seconds_bucket", "+Inf"): 7,
        ("model_latency_seconds_count", None): 7,
    }
    assert expected.items() <= of("a").items() and "temperature" not in text
    assert {s.labels["model"] for s in samples if "model" in s.labels} == {'a"\nb'}
    assert {name for name, _ in of("dead")} == {"up", "state", "answer_age_seconds", "group_info"}
    assert of("dead")["up", None] == 0 and of("new") == {}
