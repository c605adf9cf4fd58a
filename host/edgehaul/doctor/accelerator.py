"""The checks of the device's back end: whether it starts, and whether it computes correctly."""

from __future__ import annotations

from collections.abc import Iterator

from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.doctor import test_models
from edgehaul.doctor.findings import Finding, Verdict
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import CheckFailedError, DriverAccessError, DriverError, EdgehaulError, UnreachableError
from edgehaul_core.manifest import CheckPlan, File, Manifest, Sample
from edgehaul_core.messages import PASSED, SERVING, Capabilities, Description, DeviceSettings
from edgehaul_core.tensor_bytes import write_npz

_TRIAL = "inference"
_PROBED_STEPS: dict[type[EdgehaulError], str] = {DriverAccessError: "permissions", DriverError: "driver"}
"""One probe covers the driver, permissions and libraries steps. Any error not listed here counts for libraries."""


def examine(client: AgentClient, backend: str, settings: DeviceSettings) -> Iterator[Finding]:
    """Yield the back end's findings. Raises UnreachableError if the connection to the agent is lost."""
    try:
        capabilities = client.probe(backend, settings)
    except UnreachableError:
        raise
    except EdgehaulError as error:
        yield Finding.of(_PROBED_STEPS.get(type(error), "libraries"), error)
        return
    yield Finding("libraries", Verdict.OK, capabilities.runtime)
    yield from _hardware(capabilities)
    try:
        yield _trial(client, capabilities, settings)
    except UnreachableError:
        raise
    except CheckFailedError as error:
        hint = f"The runtime starts but gives wrong results: upgrade {capabilities.runtime} and any driver under it."
        yield Finding(_TRIAL, Verdict.BROKEN, error.message, hint)
    except EdgehaulError as error:
        yield Finding.of(_TRIAL, error)


def _hardware(capabilities: Capabilities) -> Iterator[Finding]:
    hardware = capabilities.accelerator or capabilities.soc
    if hardware and not capabilities.simulated:
        yield Finding("driver", Verdict.OK, f"the driver finds {hardware}")
        yield Finding("permissions", Verdict.OK, "the agent's user may use the accelerator")
    else:
        reason = "the back end is simulated" if capabilities.simulated else "the back end reports no accelerator"
        yield from (Finding(step, Verdict.SKIPPED, reason) for step in ("driver", "permissions"))


def _trial(client: AgentClient, capabilities: Capabilities, settings: DeviceSettings) -> Finding:
    """Run a test model in its own worker, which leaves the serving models alone and stores nothing."""
    kind = capabilities.formats[0]
    if kind not in test_models.BY_FORMAT:
        return _trial_of_a_release(client, capabilities, settings)
    content, answer = test_models.BY_FORMAT[kind]()
    sample = Sample("inputs.npz", "expected.npz")
    with scratch_folder() as folder:
        paths = [folder / name for name in (f"trial.{kind}", "inputs.npz", "expected.npz")]
        paths[0].write_bytes(content)
        write_npz(paths[1], {"x": test_models.INPUT})
        write_npz(paths[2], {"y": answer})
        files = {File.of(path, path.name): path for path in paths}
        main = next(iter(files))
        manifest = Manifest(
            "(doctor)", main.digest, main, capabilities.backend, main.path, tuple(files), check=CheckPlan((sample,))
        )
        with client.staged(UploadStream(files)):
            return _succeeded("a small model gave the correct output", client.inspect(manifest, settings))


def _trial_of_a_release(client: AgentClient, capabilities: Capabilities, settings: DeviceSettings) -> Finding:
    serving = [model for model in client.models() if (model.backend, model.state) == (capabilities.backend, SERVING)]
    if not serving:
        reason = f"no .{capabilities.formats[0]} model is serving, and only the vendor's compiler makes one; push one"
        return Finding(_TRIAL, Verdict.SKIPPED, reason)
    model = max(serving, key=lambda model: (model.check == PASSED, client.history(model.name).active.check.samples))
    release = client.history(model.name).active
    description = client.inspect(release.manifest, settings)
    if not (description.runnable and release.check.samples):
        cause = description.note if not description.runnable else "it has no sample to run"
        return Finding(_TRIAL, Verdict.SKIPPED, f"{model.name} loads, and nothing was computed: {cause}")
    return _succeeded(f"{model.name} {'passed its check' if model.check == PASSED else 'ran, unchecked,'}", description)


def _succeeded(what: str, description: Description) -> Finding:
    return Finding(_TRIAL, Verdict.OK, f"{what} on {description.provider}{' (simulated)' * description.simulated}")
