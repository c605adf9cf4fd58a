"""The installed agent: versions side by side, a link to the current one, and the store that they share."""

from __future__ import annotations

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Optional

from edgehaul_agent import autostart, control
from edgehaul_agent.install.client_link import link_client, unlink_client
from edgehaul_agent.install.snapshot import Snapshot
from edgehaul_core import __version__
from edgehaul_core.endpoint import INSTALL_FOLDER, TRIAL_LINK, find_answer, running_pid, socket_path
from edgehaul_core.errors import ConflictError, EdgehaulError, InstallError
from edgehaul_core.files import sync, write_private
from edgehaul_core.messages import ENROLMENT_NAME

_NOBODY = Path("nobody")
_IMPORT_TIMEOUT_S = 300.0
_COMMAND_TIMEOUT_S = 2000.0
_LAUNCHER = """\
#!/bin/sh
cd {version} || exit
export PYTHONPATH={version}/code:{version}/libraries${{PYTHONPATH:+:$PYTHONPATH}}
exec {python} -m edgehaul_agent "$@" --store {store}
"""


class Installation:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.store = root / "store"
        self._current = root / "current"
        # While an upgrade is on trial, this links to the only version that may use the store, if any.
        self._trial = root / TRIAL_LINK
        self._snapshot = Snapshot(self.store, root / "snapshot")

    @classmethod
    def of_this_user(cls) -> Installation:
        return cls(Path.home() / INSTALL_FOLDER)

    def install(self, bundle: Path, *, start: bool) -> autostart.Autostart:
        """Switch to the agent in `bundle`, or raise with the earlier agent and its store back in place."""
        with self._alone(), ExitStack() as undo:
            self._undo_trial()
            earlier = self._current.resolve() if self._current.exists() else None
            if not self.store.exists():
                undo.callback(self._remove_all)
            version = self._place(bundle, undo)
            self._test_imports(version)
            if earlier and not start:
                raise InstallError("an agent is installed already", hint="Upgrade it without --no-start.")
            self.store.mkdir(mode=0o700, exist_ok=True)
            self._link(self._current, earlier or version)
            chosen = autostart.register(self.store)
            if start:
                self._switch(earlier, version, bundle)
            else:
                self._enrol(bundle)
            undo.pop_all()
            link_client(self._root)
            for other in version.parent.iterdir():
                if other != version:
                    shutil.rmtree(other, ignore_errors=True)
            return chosen

    def launcher_to_serve(self) -> Path:
        """Return the launcher of the version that may start now.

        An upgrade whose installer died, as in a power cut, is undone first.
        """
        try:
            with self._alone():
                self._undo_trial()
        except ConflictError:
            if not self._trial.exists():
                raise ConflictError("the agent is being upgraded") from None
            return self._trial.resolve() / "agent"
        return self._current.resolve() / "agent"

    def remove(self) -> None:
        with self._alone():
            self._remove_all()

    def _remove_all(self) -> None:
        autostart.unregister(self.store)
        control.stop(self.store)
        socket = socket_path(self.store)
        socket.unlink(missing_ok=True)
        socket.with_suffix(".client").unlink(missing_ok=True)
        unlink_client(self._root)
        with suppress(OSError):  # Another of the user's agents has a socket there.
            socket.parent.rmdir()
        shutil.rmtree(self._root)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self._root.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self._root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise ConflictError("another install is running on the device", hint="Wait for it.") from error
            yield
        finally:
            os.close(descriptor)

    def _place(self, bundle: Path, undo: ExitStack) -> Path:
        (self._root / "versions").mkdir(exist_ok=True)
        version = Path(tempfile.mkdtemp(prefix=f"{__version__}-", dir=self._root / "versions")).resolve()
        undo.callback(shutil.rmtree, version, ignore_errors=True)
        # An archive omits the libraries if they are the same as the current version's.
        libraries = next(path for path in (bundle / "libraries", self._current / "libraries") if path.is_dir())
        for source in (bundle / "code", libraries):
            # Hard links cost no space; a bundle that the user unpacked may be on another disk.
            ours = self._root.resolve() in source.resolve().parents
            shutil.copytree(source, version / source.name, copy_function=os.link if ours else shutil.copy)
        values = {"version": version, "python": sys.executable, "store": self.store}
        (version / "agent").write_text(_LAUNCHER.format(**{key: shlex.quote(str(v)) for key, v in values.items()}))
        (version / "agent").chmod(0o700)
        return version

    def _test_imports(self, version: Path) -> None:
        path = os.pathsep.join(filter(None, [f"{version}/code", f"{version}/libraries", os.environ.get("PYTHONPATH")]))
        modules = [*(version / "libraries/IMPORTS").read_text().split(), "edgehaul_agent.daemon"]

        def importing(*names: str) -> subprocess.CompletedProcess[bytes]:
            command = [sys.executable, "-c", f"import edgehaul_core, {', '.join(names)}"]
            return _run(command, _IMPORT_TIMEOUT_S, cwd=version, env={**os.environ, "PYTHONPATH": path})

        # An interpreter starts slowly on a board, so modules are imported one by one only after a failure.
        for module in modules if importing(*modules).returncode else ():
            if (done := importing(module)).returncode:
                cause = _failure_cause(done)
                hint = (
                    "Its wheel needs a newer C library than the device has; install the system's own package for it."
                    if "GLIBC" in cause
                    else "Install a build of it that works there, or try `deploy agent install --refresh`."
                )
                raise InstallError(f"{module} does not import on the device, so nothing changed: {cause}", hint=hint)

    def _enrol(self, bundle: Path) -> None:
        """Copy the enrolment into the store. The agent applies it at start, so each clone of an image enrols itself."""
        if (bundle / ENROLMENT_NAME).exists():
            write_private(self.store / ENROLMENT_NAME, (bundle / ENROLMENT_NAME).read_text(encoding="utf-8"))

    def _switch(self, earlier: Optional[Path], version: Path, bundle: Path) -> None:
        serving = self._serving(earlier)
        self._snapshot.discard()
        try:
            self._link(self._trial, _NOBODY)
            control.stop(self.store)
            self._snapshot.take()
            self._enrol(bundle)
            self._link(self._trial, version)
            self._ask(version, "start")
            states = self._ask(version, "models")["models"]
            for name in serving:
                if (model := states.get(name, {})).get("state") != "serving":
                    raise InstallError(f"the model {name!r} stopped serving: {model.get('failure') or 'it is gone'}")
        except (EdgehaulError, OSError) as error:
            autostart.stop_unit(self.store)
            self._undo_trial()
            if earlier is None:
                raise
            self._ask(earlier, "start")
            raise InstallError(f"the new agent failed, so the earlier one and its store are back: {error}") from error
        self._link(self._current, version)
        self._end_trial()

    def _undo_trial(self) -> None:
        """Undo an unfinished upgrade. It is safe to interrupt this and run it again."""
        if self._trial.is_symlink():
            self._link(self._trial, _NOBODY)
            control.stop(self.store)
            self._snapshot.restore()
            self._end_trial()

    def _end_trial(self) -> None:
        self._trial.unlink()
        sync(self._root)
        self._snapshot.discard()

    def _serving(self, version: Optional[Path]) -> list[str]:
        """Return the models that must still serve after the upgrade.

        If the old agent does not respond, there are none: the upgrade may be meant to fix that.
        """
        with suppress(EdgehaulError):
            if version:
                if running_pid(self.store) is None:
                    self._ask(version, "start")
                states = self._ask(version, "models")["models"]
                return [name for name, model in states.items() if model["state"] == "serving"]
        return []

    def _link(self, link: Path, version: Path) -> None:
        # Sync first, so that after a power cut the link never points to files that were not written.
        os.sync()
        draft = self._root / "link.new"
        draft.unlink(missing_ok=True)
        draft.symlink_to(version)
        draft.replace(link)
        sync(self._root)

    def _ask(self, version: Path, command: str) -> dict[str, Any]:
        done = _run(["/bin/sh", str(version / "agent"), command], _COMMAND_TIMEOUT_S)
        answer = find_answer(done.stdout)
        if answer is None:
            raise InstallError(f"`agent {command}` failed: {_failure_cause(done)}")
        return answer


def _run(command: list[str], timeout_s: float, **options: Any) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s, **options)
    except subprocess.TimeoutExpired as error:
        raise InstallError(f"{shlex.join(command)} did not end within {timeout_s:g} s") from error


def _failure_cause(done: subprocess.CompletedProcess[bytes]) -> str:
    if done.returncode < 0:
        return f"killed by {signal.Signals(-done.returncode).name}"
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
