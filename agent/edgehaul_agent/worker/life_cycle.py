"""A model's way onto a device and off it again."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Optional

from edgehaul_agent.backends.protocol import Backend, Model, ModelFiles
from edgehaul_core.headers import OmHeader, OnnxHeader, external_paths, read_header
from edgehaul_core.manifest import RunOptions
from edgehaul_core.preflight import require_runnable
from edgehaul_core.reports import Description, DeviceSettings

log = logging.getLogger(__name__)


@contextmanager
def loaded(
    backend: Backend, settings: DeviceSettings, path: Path, stand_in: Optional[Path], options: RunOptions
) -> Iterator[tuple[Model, Description]]:
    """Set the device, parse the header, load and describe. The device is reset on every way out."""
    capabilities = backend.probe(settings)
    with ExitStack() as undo:
        device = backend.set_device(settings)
        undo.callback(log.info, "reset device %d", settings.index)
        undo.callback(device.reset)
        log.info("set device %d of %s", settings.index, capabilities.backend)
        header = read_header(path)
        if isinstance(header, OnnxHeader):
            external_paths(path, header)
        require_runnable(header, capabilities)
        model = device.load(ModelFiles(path, header, stand_in), options)
        undo.callback(model.unload)
        signature = model.describe()
        log.info("loaded on %s", signature.provider)
        om = header if isinstance(header, OmHeader) else None
        yield (
            model,
            Description(
                format=header.format,
                name=header.name,
                inputs=signature.inputs,
                outputs=signature.outputs,
                backend=capabilities.backend,
                provider=signature.provider,
                simulated=capabilities.simulated,
                note=signature.note,
                runnable=signature.runnable,
                soc=om.soc if om else None,
                format_version=om.format_version if om else None,
                encrypted=om.encrypted if om else None,
            ),
        )
