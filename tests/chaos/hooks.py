"""What the harness runs inside agents and workers. Files in `folder` arm it."""

import importlib
import resource
import time
from pathlib import Path

STEPS = {
    "load": "serving.switch:Switch:_tried",
    "check": "serving.switch:run_check",
    "record": "store.catalog:Catalog:activate",
    "copy": "store.mirrored_file:MirroredFile:_copy",
    "switch": "serving.router:ModelRouter:replace",
    "retire": "serving.supervisor:Supervisor:retire",
}
"""The steps of an activation, in order, and the function with which each begins."""


def pause_at_steps(folder):
    """An agent that finds a file named as the step renames it to `paused`, and waits until that is gone."""
    for step, place in STEPS.items():
        module, *owners, name = place.split(":")
        owner = importlib.import_module(f"edgehaul_agent.{module}")
        for attribute in owners:
            owner = getattr(owner, attribute)
        setattr(owner, name, _pausing(getattr(owner, name), Path(folder, step)))


def _pausing(function, armed):
    def pausing(*arguments, **options):
        if armed.exists():
            paused = armed.rename(armed.with_name("paused"))
            while paused.exists():
                time.sleep(0.002)
        return function(*arguments, **options)

    return pausing


def hold_probations(folder):
    """The end of a probation is not recorded while the file `probation lasts` exists."""
    from edgehaul_agent.store.catalog import Catalog

    end_probation = Catalog.end_probation

    def held(*arguments, **options):
        while Path(folder, "probation lasts").exists():
            time.sleep(0.002)
        return end_probation(*arguments, **options)

    Catalog.end_probation = held


def starve(folder):
    """Each load takes one `hunger` file, if there is one, which says how many more bytes the worker may map."""
    if not any(Path(folder).glob("hunger*")):
        return
    from edgehaul_agent.backends.cpu import CpuDevice

    load = CpuDevice.load

    def starving(*arguments):
        if hunger := next(Path(folder).glob("hunger*"), None):
            mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            limit_bytes = mapped_bytes + int(hunger.read_text())
            hunger.unlink()
            resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
        return load(*arguments)

    CpuDevice.load = starving
