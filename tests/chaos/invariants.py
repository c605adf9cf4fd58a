"""What must hold after every fault."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from chaos import releases
from chaos.callers import PATHS
from edgehaul import EdgehaulError
from support.board import has_ended

_PATIENCE_S = 30
_MAX_WORKER_MEMORIES = len(PATHS) + 4
"""A channel for each caller and one for the harness, the statistics, the activity and the tap's controls."""
_STORE = {
    *("blobs", "cache", "chunks", "partial", "scratch", "agent.lock", "agent.log", "agent.log.1", "agent.out"),
    *(f"{name}{end}" for name in ("catalog.sqlite", "identity.json") for end in ("", ".copy")),
    *(f"{name}{end}.damaged" for name in ("catalog.sqlite", "identity.json") for end in ("", ".copy")),
    "device.key",
}


class Ledger:
    """The harness's own account of the device. `possible` holds the models that may be the active one."""

    def __init__(self, rig):
        self._rig = rig
        self._by_digest = {model.digest: model for model in (*rig.models, rig.wrong, rig.fragile)}
        self.versions = {}
        self.kept = {}
        self.active = None
        self.possible = set()
        self.answers = Counter()
        self._acknowledged = set()
        self._workers = set()
        self._crashes_unix_s = []
        self._rollback = None
        self._usual = None

    def attempted(self, model):
        """A change to `model` whose outcome its host may never learn."""
        if model.good:
            self.possible.add(model)

    def acknowledged(self, *changes):
        """Pairs of a model and its version, for changes that overlapped."""
        for model, version in changes:
            assert model.good, "a release that fails its check was accepted"
            self._number(version, model)
            self._acknowledged.add(version)
        self.possible = {model for model, _ in changes}

    def worker_harmed(self, crashes=1):
        self._crashes_unix_s += [time.time()] * crashes

    def forgotten(self):
        """The device has said that it lost its whole catalog."""
        self._acknowledged.clear()
        self.kept = {}

    def check_serving(self):
        """A whole release that passed its check serves, and no acknowledged push is lost."""
        board = self._rig.board

        # A change whose host is gone may still be on its way, so the three views are read until they agree.
        def answered():
            history, status = board.history("net"), board.model()
            for release in history.releases:
                good = self._by_digest[release.manifest.source.digest].good and release.check.status == "passed"
                assert good, "a release that fails its check was recorded"
            with suppress(EdgehaulError):
                outputs = board.run("net", {"x": releases.X})
                if outputs.version == status.version == history.active_version and status.worker_pid:
                    return history, status, outputs
            return None

        history, status, outputs = _eventually(answered, lambda: f"no release serves: {board.models()}")
        kept = {release.version: self._by_digest[release.manifest.source.digest] for release in history.releases}
        for version, model in kept.items():
            self._number(version, model)
        model = kept[status.version]
        if status.automatic_rollback not in (None, self._rollback):
            self._rolled_back(status.automatic_rollback, history)
        assert model in self.possible, f"an acknowledged push is lost: version {status.version} serves"
        assert self._acknowledged <= set(kept), f"an acknowledged push is lost: {self._acknowledged}, {set(kept)}"
        assert model.gave(outputs["y"]), "the release that serves is not whole"
        self.active, self.kept = model, kept
        self._acknowledged = {status.version} & self._acknowledged
        self._workers.update(board.agent.children())

    def check_together(self):
        """`mate` has switched if and only if `net` has."""

        def digests():
            return {model.name: model.digest for model in self._rig.board.models()}

        _eventually(
            lambda: len(set(digests().values())) == 1, lambda: f"only one of two models has switched: {digests()}"
        )

    def check_answers(self, since_s, may_refuse):
        """Every answer came from the checked release that it names, and every caller is being answered again."""
        rig, now_s = self._rig, time.monotonic()
        _eventually(
            lambda: all(answers and answers[-1][0] > now_s for answers in rig.answers),
            lambda: f"no answer: {rig.refusals[-1:]}",
        )
        for caller, answers in enumerate(rig.answers):
            for _ in range(len(answers)):
                _, version, y = answers.pop(0)
                assert version in self.versions, f"version {version} answered, and was never recorded"
                assert self.versions[version].gave(y, caller), f"an answer of version {version} is not that release's"
                self.answers[PATHS[caller]] += 1
        refusals = [error for started_s, error in rig.refusals if started_s > since_s]
        rig.refusals.clear()
        assert may_refuse or not refusals, f"a caller was refused: {refusals[0]!r}"

    def check_leaks(self):
        """No process, lock, descriptor, shared memory or partial file is left, and the device is well."""
        rig = self._rig
        rig.host.close()
        rig.relay.cut()
        _eventually(lambda: len(rig.board.agent.children()) == 1, lambda: f"leaked: {rig.board.agent.children()}")
        self._usual = self._usual or _holdings(rig)
        del self._usual["channels beyond the callers'"]
        _eventually(lambda: not self._leaks(), lambda: f"leaked: {self._leaks()}")
        self._workers = {worker for worker in self._workers if worker.is_running()}
        # The machine that runs the harness may be hot or short of memory, and a crash loop is rightly reported.
        faults = [text for text in rig.board.status().reasons if "damaged" in text or "catalog" in text]
        assert not faults, f"a push did not repair the store: {faults}"

    def _rolled_back(self, rollback, history):
        """The device may undo an acknowledged push only if that release has failed requests or lost its workers.

        It takes three crashes, or two while the same request runs.
        """
        failed, self._rollback = self.versions[rollback.from_version], rollback
        pushed_unix_s = next(each.pushed_unix_s for each in history.releases if each.version == rollback.from_version)
        crashes = sum(unix_s > pushed_unix_s for unix_s in self._crashes_unix_s)
        assert failed in self.possible and (failed is self._rig.fragile or crashes > 1), f"with no cause, {rollback}"
        self.possible = self.possible - {failed} | {self.versions[rollback.to_version]}

    def _leaks(self):
        rig, store = self._rig, self._rig.store
        named = {file.digest for release in rig.board.history("net").releases for file in release.manifest.files}
        children = rig.board.agent.children()
        workers = [worker for worker in (*self._workers, *rig.orphans) if worker not in children]
        try:
            found = {
                "processes": [worker.pid for worker in workers if worker.is_running() and not has_ended(worker.pid)],
                "holdings": dict(_holdings(rig) - self._usual),
                "blobs": rig.board.blobs() ^ named,
                "indexes": {path.name for path in store.glob("chunks/*")} - named,
                "partial files": [path for path in store.glob("partial/**/*") if path.is_file()],
                "files": {path.name for path in store.iterdir() if not path.match("last-version.*")} - _STORE,
            }
        except FileNotFoundError as error:
            found = {"in flux": error}
        return {kind: leaked for kind, leaked in found.items() if leaked}

    def _number(self, version, model):
        assert self.versions.setdefault(version, model) is model, f"version {version} was given out twice"


def _holdings(rig):
    """What the agent holds. gRPC makes its event descriptors as it needs them, so those are left to the soak.

    The number of channels varies with the callers' timing. Those that the worker has too are bounded, and not counted.
    """
    agent = rig.board.agent
    held = Counter(workers=len(agent.children()), folders=len(list(rig.store.glob("scratch/*"))))
    in_worker = {inode for worker in agent.children() for target, inode in _descriptors(worker) if "memfd:" in target}
    held["channels beyond the callers'"] = max(len(in_worker) - _MAX_WORKER_MEMORIES, 0)
    descriptors = _descriptors(agent)
    for target, inode in descriptors:
        if not (target.startswith("anon_inode") or ("memfd:" in target and inode in in_worker)):
            held["shared memory" if "memfd:" in target else "file" if target[0] == "/" else target.split(":")[0]] += 1
    held["socket"] -= len(in_worker & {inode for target, inode in descriptors if "memfd:" in target})
    maps = [line.split() for line in Path(f"/proc/{agent.pid}/maps").read_text().splitlines() if "/memfd:" in line]
    held["shared mappings"] = sum(int(fields[4]) not in in_worker for fields in maps)
    held["locks"] = sum(str(agent.pid) in line.split()[4:5] for line in Path("/proc/locks").read_text().splitlines())
    return held


def _descriptors(process):
    return [(str(link.readlink()), link.stat().st_ino) for link in Path(f"/proc/{process.pid}/fd").iterdir()]


def _eventually(condition, complaint):
    deadline = time.monotonic() + _PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.01)
    return result
