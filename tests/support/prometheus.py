"""A real Prometheus on loopback, which takes remote writes and scrapes what it is told to."""

import json
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from support.board import wait_until
from support.tools import program

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Prometheus:
    """A context manager. `targets` are host:port, and `config` is added to the configuration's top level.

    Prometheus takes about five seconds to start scraping. Remote writes count at once.
    """

    def __init__(self, folder, targets=(), *, interval="250ms", config=None):
        self.address = free_address()
        self.url = f"http://{self.address}"
        self.write_url = f"{self.url}/api/v1/write"
        self._folder, self._process = folder, None
        folder.mkdir(parents=True, exist_ok=True)
        jobs = [{"job_name": "edgehaul", "static_configs": [{"targets": list(targets)}]}]
        settings = {"global": {"scrape_interval": interval}, "scrape_configs": jobs, **(config or {})}
        (folder / "prometheus.yml").write_text(json.dumps(settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Also after `stop`, with the same address and data."""
        command = [
            program("prometheus"),
            f"--config.file={self._folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={self._folder / 'data'}",
            f"--web.listen-address={self.address}",
            "--web.enable-remote-write-receiver",
        ]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._process.terminate()
        self._process.wait(60)

    def query(self, expression):
        """The `result` of an instant query. An expression that Prometheus refuses raises HTTPError."""
        form = urllib.parse.urlencode({"query": expression}).encode()
        with _DIRECT.open(f"{self.url}/api/v1/query", form, timeout=30) as answer:
            return json.load(answer)["data"]["result"]

    def wait_for(self, expression):
        """The result, once there is one."""
        return wait_until(lambda: self.query(expression))

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            with _DIRECT.open(f"{self.url}/-/ready", timeout=30):
                return True
        except (urllib.error.URLError, ConnectionError):
            return False
