"""Usage: torch_program.py ARCHIVE

Loads a torch.export archive, and answers commands on standard input until that closes. Each answer is one line, of
`MARK` and a JSON object, among whatever PyTorch prints. A failure has `failed`, the step, and `cause`.

    export    write model.onnx to the working folder
    run       compute outputs.npz from inputs.npz; both hold arrays in the order of the ONNX model's tensors
    shapes    answer with the shapes of the inputs that the program was exported with
"""

from __future__ import annotations

import json
import logging
import re
import resource
import sys
from typing import Any

MARK = "edgehaul-answer "
_THREADS = 4
"""Kernels split their sums among threads, so a count that followed the host's cores would change the last bits."""


class TorchProgram:
    def __init__(self, archive: str) -> None:
        import torch
        from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

        torch.set_num_threads(_THREADS)
        self._program = program = _load(archive)
        self._module = program.module()
        signature = program.graph_signature
        examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
        arguments = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
        # An argument that the export has fixed is no input of the ONNX model.
        self._fixed = {n: each.value for n, each in enumerate(arguments) if isinstance(each, ConstantArgument)}
        self._inputs = {each.name: examples[each.name] for n, each in enumerate(arguments) if n not in self._fixed}
        results = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        self._computed = [not isinstance(each, ConstantArgument) for each in results]

    def export(self) -> dict[str, Any]:
        import torch
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass

        exported = torch.onnx.export(self._program, verbose=False, output_names=self._output_names())
        assert exported is not None
        if changed := exported.exported_program.graph_signature.buffers_to_mutate:
            return {"failed": "state", "cause": ", ".join(list(changed.values())[:3])}
        # The exporter lets an output's name clash with an inner value's. This pass renames the inner one.
        NameFixPass()(exported.model)
        # The metadata holds stack traces with the paths of the user's machine.
        ClearMetadataAndDocStringPass()(exported.model)
        exported.save("model.onnx")
        return {}

    def run(self) -> dict[str, Any]:
        import numpy as np
        import torch
        from torch.utils import _pytree as pytree

        with np.load("inputs.npz") as arrays:
            values = [
                torch.from_numpy(array).to(example.dtype) if isinstance(example, torch.Tensor) else array.item()
                for array, example in zip(arrays.values(), self._inputs.values(), strict=True)
            ]
        for position, value in self._fixed.items():
            values.insert(position, value)
        arguments, keywords = pytree.tree_unflatten(values, self._program.call_spec.in_spec)
        with torch.no_grad():
            results = pytree.tree_leaves(self._module(*arguments, **keywords))
        tensors = [torch.as_tensor(each) for each, computed in zip(results, self._computed, strict=True) if computed]
        widened = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor for tensor in tensors)
        np.savez("outputs.npz", *(tensor.numpy(force=True) for tensor in widened))
        return {}

    def shapes(self) -> dict[str, Any]:
        from torch.utils import _pytree as pytree

        stored = pytree.tree_leaves(self._program.example_inputs)
        free = (value for position, value in enumerate(stored) if position not in self._fixed)
        pairs = zip(self._inputs, free, strict=False)
        return {"shapes": {name: list(value.shape) for name, value in pairs if hasattr(value, "shape")}}

    def _output_names(self) -> list[str]:
        """Name outputs by their place in the result. The exporter would use the name of the last operator."""
        from torch.utils import _pytree as pytree

        layout = self._program.call_spec.out_spec
        places, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(layout.num_leaves), layout))
        names: list[str] = []
        for (path, _), computed in zip(places, self._computed, strict=True):
            name = re.sub(r"\W+", "_", pytree.keystr(path)).strip("_")
            if not name or name[0].isdigit():
                name = f"output_{name}".rstrip("_")
            while name in self._inputs or name in names:
                name += "_out"
            if computed:
                names.append(name)
        return names


class _FailureRecorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.error: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self.error = record.exc_info[1]


def _load(archive: str) -> Any:
    import torch

    # torch.export.load only logs why it failed, and raises an error that points to the log.
    logging.getLogger("torch.export").addHandler(recorder := _FailureRecorder())
    try:
        with open(archive, "rb") as file:  # noqa: PTH123  Given a path, it would insist on the suffix.
            return torch.export.load(file)
    except RuntimeError as error:
        raise recorder.error or error from None


def _cause(error: BaseException) -> str:
    """The innermost error names the operator or the type at fault."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())[:500] or type(error).__name__


def _answer(answer: dict[str, Any]) -> None:
    print(f"\n{MARK}{json.dumps(answer)}", flush=True)


def serve(archive: str) -> None:
    program = None
    for line in sys.stdin:
        step = "load"
        try:
            program = program or TorchProgram(archive)
            step = line.strip()
            _answer(getattr(program, step)())
        except Exception as error:  # noqa: BLE001  The host turns it into one of its own errors.
            _answer({"failed": step, "cause": _cause(error)})


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    serve(sys.argv[1])
