"""A back end's life cycle, in the test's own process."""

from contextlib import contextmanager
from dataclasses import replace

from edgehaul_agent.backends import import_backend
from edgehaul_agent.worker.control import Load
from edgehaul_agent.worker.lifecycle import loaded
from edgehaul_core.errors import BackendError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import DeviceSettings
from support.tools import lacking


def need_opencl():
    """Returns the back end's capabilities."""
    try:
        return import_backend("opencl").probe(DeviceSettings())
    except BackendError as error:
        lacking(error.message)


@contextmanager
def running(backend, path, *, cache="", source=None, settings=None, recipe=None, profile_folder=None, **options):
    """Yields the model and its description. `backend` is a name or a module."""
    module = import_backend(backend) if isinstance(backend, str) else backend
    load = Load("/", str(path), str(cache), sha256_of(path), source and str(source), RunOptions(**options))
    load = replace(load, recipe=recipe, profile_folder=profile_folder and str(profile_folder))
    with loaded(module, settings or DeviceSettings(), load) as ready:
        yield ready.model, ready.describe()
