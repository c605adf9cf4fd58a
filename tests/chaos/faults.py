"""Each kind of fault. It returns the change that it struck, with the agent running again."""

import re
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from chaos import power
from chaos.changes import Change
from chaos.hooks import STEPS
from edgehaul import NotFoundError
from support.board import has_ended, wait_until

DAMAGE = ("garbage", "truncated", "empty", "flipped", "flipped record", "flipped schema", "missing")


class Faults:
    """`note` hears the details of a fault before it strikes."""

    def __init__(self, rig, ledger, changes, note):
        self._rig, self._ledger, self._changes, self._note = rig, ledger, changes, note
        self._random = rig.random
        self._decks = {}

    def kill_host(self, moment=None, change=None):
        def strike():
            for process in self._rig.host_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()

        return self._strike(moment or self._sometime(), strike, change, by_command=True)

    def kill_agent(self, moment=None, change=None):
        change = self._strike(moment or self._sometime(), self._rig.kill_agent, change)
        self._rig.start_agent()
        return change

    def kill_worker(self, moment=None, change=None):
        """The serving one, the one on trial, or both."""
        victims = self._deal("victims", (slice(0, 1), slice(-1, None), slice(None)))

        def strike():
            with suppress(psutil.NoSuchProcess):
                for worker in sorted(self._rig.board.agent.children(), key=psutil.Process.create_time)[victims]:
                    self._kill(worker.pid)

        return self._strike(moment or "random", strike, change)

    def restart_agent(self):
        def strike():
            self._rig.kill_agent()
            self._rig.start_agent()

        return self._outlast(self._deal("restart", ("random", "transfer", *STEPS)), strike)

    def kill_host_at_step(self):
        return self.kill_host(self._deal("host", STEPS))

    def kill_agent_at_step(self):
        return self.kill_agent(self._deal("agent", STEPS))

    def kill_worker_at_step(self):
        return self.kill_worker(self._deal("worker", STEPS))

    def cut_link(self):
        return self._outlast(self._sometime(), self._rig.relay.cut)

    def stall_link(self):
        """For less than the time after which a link counts as dead, so the change must go through."""
        relay, stall_s = self._rig.relay, self._random.uniform(0.1, 1)

        def strike():
            relay.flowing.clear()
            time.sleep(stall_s)
            relay.flowing.set()

        change = self._strike(self._sometime(), strike)
        assert change.error is None or not change.model.good, f"a short stall failed the change: {change.error}"
        return change

    def black_hole_link(self):
        """The host must notice by itself. The agent has not noticed yet when it comes back."""
        return self._outlast(
            self._deal("hole", ("transfer", "check")), self._rig.relay.black_hole, self._changes.push()
        )

    def fill_disk(self):
        room_bytes = self._deal("room", (0, 0, 4096, 40_000, 500_000))
        self._note(f"{room_bytes} B free")
        with ExitStack() as full:
            moment = self._deal("full", ("transfer", "transfer", "random", "load", "record", "copy"))
            return self._strike(moment, lambda: full.enter_context(self._rig.full_disk(room_bytes)))

    def starve_worker(self):
        """One hungry load is tried again alone. After two, the old release must come back."""
        hungers = [self._rig.folder / f"hunger{number}" for number in range(self._deal("hungers", (1, 2)))]
        for hunger in hungers:
            hunger.write_text(str(self._random.randrange(2 * 2**20)))
        change = self._strike("end", lambda: None, self._changes.push())
        assert not all(hunger.exists() for hunger in hungers), "no worker was starved"
        for hunger in hungers:
            hunger.unlink(missing_ok=True)
        return change

    def flip_file(self):
        return self._damage_blob("flipped")

    def truncate_file(self):
        return self._damage_blob(self._deal("truncation", ("truncated", "empty", "missing")))

    def cut_power(self, moment=None, names_survive=None, change=None):
        rig, records = self._rig, self._rig.folder / "synced"
        moment = moment or self._deal("power", ("end", "end", "end", "end", "random", "transfer", *STEPS))
        names_survive = self._random.random() < 0.5 if names_survive is None else names_survive
        self._note("unsynced names survive" if names_survive else "unsynced names are lost")
        power.flush(rig.store, records)
        change = self._strike(moment, rig.kill_agent, change or (self._changes.push() if moment == "end" else None))
        power.lose_unsynced(rig.store, records, names_survive=names_survive)
        rig.start_agent()
        assert not self._reported("damaged"), f"a power cut damaged the store: {self._reported('damaged')}"
        return change

    def damage_database(self):
        """One file of a pair, under a running agent or a stopped one. Nothing may be lost."""
        rig = self._rig
        name = self._deal("database", ("catalog.sqlite",) * 4 + ("catalog.sqlite.copy", "identity.json"))
        stopped = name == "identity.json" or self._deal("stopped", (True, True, False))
        device_id = rig.board.status().agent.device_id
        self._harm([rig.store / name], self._deal("damage", DAMAGE), stopped)
        self._require_report(f"{name} was damaged")
        assert rig.board.status().agent.device_id == device_id
        return Change("push", self._ledger.active)

    def lose_database(self):
        """Both files. The device must say so, keep the models' files, and go on with higher versions."""
        rig, ledger, blobs = self._rig, self._ledger, self._rig.board.blobs()
        last_version = max(ledger.versions)
        self._harm([rig.store / "catalog.sqlite", rig.store / "catalog.sqlite.copy"], self._deal("loss", DAMAGE), True)
        self._require_report("has forgotten its models")
        with pytest.raises(NotFoundError):
            rig.board.history("net")
        assert rig.board.blobs() == blobs
        ledger.forgotten()
        # Removing any model frees the files that were kept.
        assert rig.host.push(ledger.active.path, name="spare").sent_bytes == 0
        self._changes.complete(Change("push", ledger.active))
        assert max(ledger.versions) > last_version
        rig.host.remove("spare")
        return Change("push", ledger.active)

    def two_hosts(self):
        rig, first = self._rig, self._changes.push()
        second = Change("push", first.model) if self._random.random() < 0.25 else self._changes.push(first.model)
        versions = list(rig.pool.map(Change.by_command, (first, second)))
        assert first.error is None and second.error is None, (first.error, second.error)
        assert (versions[0] == versions[1]) == (first.model is second.model)
        self._ledger.acknowledged(*zip((first.model, second.model), versions, strict=True))
        self._ledger.possible = {(first, second)[versions[1] > versions[0]].model}
        return Change("push", *self._ledger.possible)

    def switch_together(self, fault=None, moment=None):
        """Another fault strikes a push or a rollback of two models. They must end on the same side of it."""
        ledger, versions = self._ledger, []
        for _ in range(self._deal("pairs", (1, 1, 2))):
            self._changes.complete(Change("push together", self._changes.push().model))
            ledger.check_serving()
            versions.append((ledger.active, self._rig.board.model().version))
        change = (
            Change("rollback", *versions[0]) if versions[1:] else Change("push together", self._changes.push().model)
        )
        fault = fault or self._deal("together", ("cut_power", "cut_power", "kill_agent", "kill_host", "kill_worker"))
        self._note(fault)
        getattr(self, fault)(moment or self._deal("together at", ("random", "end", *STEPS)), change=change)
        ledger.check_serving()
        ledger.check_together()
        self._rig.host.close()
        self._rig.host.remove("mate")
        return change

    def _outlast(self, moment, strike, change=None):
        """A push must reconnect, and tell the truth about a switch whose answer it may have missed."""
        change, before = change or self._changes.any(moment), self._rig.board.model().version
        change.options = {"reconnect_s": None}
        self._strike(moment, strike, change)
        # A push that is cut before its first answer has never reached the device.
        if change.kind == "push" and (change.error is None or moment != "random" or "push again" in str(change.error)):
            assert change.error is None, f"the push did not resume: {change.error}"
            assert (change.result.changed, change.result.previous_version) == (True, before), "a switch was misreported"
        return change

    def _kill(self, pid):
        self._ledger.worker_harmed()
        psutil.Process(pid).kill()
        wait_until(lambda: has_ended(pid))

    def _damage_blob(self, how):
        """A file of any kept release. It must be reported, and pushing that model must repair it."""
        rig, ledger = self._rig, self._ledger
        releases = [each for each in rig.board.history("net").releases if ledger.kept[each.version] is not rig.fragile]
        release = self._random.choice(releases)
        model = ledger.kept[release.version]
        file = self._random.choice([*release.manifest.files, *release.manifest.model_files * 3])
        ledger.worker_harmed(crashes=3)  # A runtime may have mapped the file, or may crash on loading it.
        self._harm([rig.store / "blobs" / file.digest], how, self._random.random() < 0.4)
        self._require_report(f"{file.path} of net version {release.version} is damaged")
        self._changes.complete(Change("push", model))
        assert (rig.store / "blobs" / file.digest).stat().st_size == file.size_bytes
        return Change("push", model)

    def _harm(self, paths, how, stopped):
        self._note(f"{paths[0].name[:20]} {how}, agent {'stopped' if stopped else 'running'}")
        if stopped:
            self._rig.kill_agent()
        for path in paths:
            damage(path, how, self._random)
        self._rig.start_agent()

    def _reported(self, text):
        return [reason for reason in self._rig.board.status().reasons if text in reason]

    def _require_report(self, text):
        (reason,) = wait_until(lambda: self._reported(text), 30)
        assert "push" in reason
        assert reason in [line.text for line in self._rig.board.logs(lines=60)]

    def _strike(self, moment, strike, change=None, **options):
        change = change or self._changes.any(moment)
        self._note(f"{change.kind} at {moment}")
        return self._changes.struck(change, moment, strike, **options)

    def _sometime(self):
        """The transfer is a small part of a push's time, so it is aimed at as well."""
        return self._random.choice(("random", "random", "transfer"))

    def _deal(self, name, cards):
        """In random order, but each once before any comes again."""
        if not self._decks.get(name):
            self._decks[name] = self._random.sample(list(cards), len(cards))
        return self._decks[name].pop()


def damage(path, how, random):
    content = bytearray(path.read_bytes())
    if how == "missing":
        path.unlink()
        return
    if how.startswith("flipped"):
        records = [found.start() for found in re.finditer(b'"digest"', content)] if "record" in how else []
        offset = 63 if "schema" in how else random.choice(records) + 20 if records else random.randrange(len(content))
        content[offset] ^= 1 << random.randrange(5)
    elif how == "garbage":
        content = random.randbytes(len(content))
    else:
        content = content[: random.randrange(len(content)) if how == "truncated" else 0]
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
