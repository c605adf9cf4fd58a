"""One `.om` on the chip, with buffers that last as long as it does."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Optional, cast

from edgehaul_agent.backends.ascend.aipp import create_parameters
from edgehaul_agent.backends.ascend.buffers import Context, Dataset
from edgehaul_agent.backends.ascend.codes import INVALID_ARGUMENT
from edgehaul_agent.backends.ascend.descriptors import is_dynamic, read_descriptors
from edgehaul_agent.backends.ascend.profiler import Profiler
from edgehaul_agent.backends.ascend.shapes import FixedShapes, GearShapes, Ranges
from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.split_timer import run_in_steps
from edgehaul_core.ascend.aipp import aipp_settings
from edgehaul_core.errors import InvalidInputError, UnsupportedModelError
from edgehaul_core.formats import OmHeader
from edgehaul_core.formats.om.descriptors import DYNAMIC_AIPP
from edgehaul_core.tensors import Array, Tensors, takes_hint

_SUBSAMPLED_IMAGES = ("YUV420SP_U8", "YUV422SP_U8", "YUYV_U8")


class AscendModel:
    """A run is `copy_in`, `execute` and `copy_out`, on one thread. Any thread may do it, one at a time."""

    def __init__(self, context: Context, files: LoadInputs, provider: str, index: int) -> None:
        header, acl = cast(OmHeader, files.header), context.acl
        pictures = {settings.picture.name: settings for settings in aipp_settings(header, files.pictures)}
        _require_drivable(header, files)
        self._context, self._acl, self._provider = context, acl, provider
        self._split_ns = (0, 0)
        self._profiler: Optional[Profiler] = None
        with ExitStack() as undo:
            acl.call("aclrtSetCurrentContext", context.handle)
            if files.profile_folder:
                self._profiler = Profiler(acl, index, files.profile_folder)
                undo.callback(self._profiler.close)
            # Only from a path does the runtime find the folder weight/ beside the model.
            self._id = acl.fetch("aclmdlLoadFromFile", os.fsencode(files.path)).value
            undo.callback(acl.release, "aclmdlUnload", self._id)
            handle = acl.get("aclmdlCreateDesc")
            undo.callback(acl.release, "aclmdlDestroyDesc", handle)
            acl.call("aclmdlGetDesc", handle, self._id)
            self._descriptors = found = read_descriptors(acl, handle, header)
            self._inputs = Dataset(context, found.input_sizes_bytes, undo)
            self._outputs = Dataset(context, [spec.size_bytes or 0 for spec in found.outputs], undo)
            self._unsized = [
                buffer for buffer, spec in zip(self._outputs.buffers, found.outputs) if not spec.size_bytes
            ]
            self._shapes = self._read_shapes(header)
            undo.callback(self._shapes.close)
            self._aipp = {
                position: create_parameters(acl, pictures[spec.name], undo)
                for position, spec in found.inputs.items()
                if spec.name in pictures
            }
            self._undo = undo.pop_all()

    def describe(self) -> Signature:
        return Signature(tuple(self._descriptors.inputs.values()), self._descriptors.outputs, self._provider)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        outputs, self._split_ns = run_in_steps(lambda: self.copy_in(inputs), self.execute, self.copy_out)
        return outputs

    def last_split_ns(self) -> tuple[int, int]:
        return self._split_ns

    def finish_profile(self) -> None:
        if self._profiler:
            self._profiler.finish()

    def copy_in(self, inputs: Tensors) -> None:
        # The current context belongs to the thread.
        self._acl.call("aclrtSetCurrentContext", self._context.handle)
        self._shapes.select(inputs)
        for index, spec in self._descriptors.inputs.items():
            self._inputs.buffers[index].write(inputs[spec.name])
        for index, parameters in self._aipp.items():
            self._acl.call("aclmdlSetAIPPByInputIndex", self._id, self._inputs.handle, index, parameters)
        # Neither aclrtMalloc nor an execution clears an output. What an operator leaves unwritten, such as the rows
        # past a detector's count, would hold an earlier request's values.
        for buffer, output in zip(self._outputs.buffers, self._descriptors.outputs):
            if output.size_bytes:
                buffer.clear()

    def execute(self) -> None:
        """Blocks until the chip is done. May be repeated on the same inputs."""
        for buffer in self._unsized:
            buffer.vacate()
        code = self._acl.raw("aclmdlExecute", self._id, self._inputs.handle, self._outputs.handle)
        error = self._acl.error("aclmdlExecute", code) if code else None
        for buffer in self._unsized:
            buffer.adopt()
        if error and code in INVALID_ARGUMENT and isinstance(self._shapes, Ranges):
            raise InvalidInputError(error.message, hint=takes_hint(self.describe().inputs))
        if error:
            raise error

    def copy_out(self) -> dict[str, Array]:
        return {
            spec.name: self._outputs.buffers[index].read(spec.dtype, self._shapes.output_shape(index))
            for index, spec in enumerate(self._descriptors.outputs)
        }

    def unload(self) -> None:
        self._acl.release("aclrtSetCurrentContext", self._context.handle)
        self._undo.close()

    def _read_shapes(self, header: OmHeader) -> FixedShapes:
        model = (self._acl, self._id, self._descriptors, self._inputs, self._outputs)
        if self._descriptors.gear_index is not None:
            return GearShapes(*model, order=header.gears.input_order if header.gears else ())
        return Ranges(*model) if is_dynamic(header) else FixedShapes(*model)


def _require_drivable(header: OmHeader, files: LoadInputs) -> None:
    varying = {spec.name for spec in header.inputs if spec.shape is None or None in spec.shape}
    for aipp in header.aipp:
        if aipp.mode not in ("static_aipp", DYNAMIC_AIPP):
            raise UnsupportedModelError(
                f"input {aipp.input!r} has the AIPP mode {aipp.mode}, which a request cannot drive",
                hint="Build the model with atc and an AIPP file.",
            )
        if aipp.input in varying and aipp.image_format in _SUBSAMPLED_IMAGES:
            raise UnsupportedModelError(
                f"input {aipp.input!r} takes {aipp.image_format} bytes, which do not tell which of its shapes is meant",
                hint="Build the model with one fixed shape, or for RGB888_U8 images.",
            )
    if header.external_weights and not any(files.path.parent.glob("weight/*")):
        raise UnsupportedModelError(
            "the model keeps its weights in a folder named weight, and there is none beside it",
            hint="Push it from the folder into which atc wrote it.",
        )
