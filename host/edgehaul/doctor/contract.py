"""The contract that every back end keeps, tried on a device with temporary models. Other models go on serving."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from edgehaul.client.agent import Outputs
from edgehaul.client.connection import Connector
from edgehaul.common.progress import OnProgress, Progress, silent
from edgehaul.compiler import CompileOptions
from edgehaul.deploy.deployment import Deployment
from edgehaul.deploy.providers import open_releases
from edgehaul.deploy.push import push
from edgehaul.doctor.findings import Finding, Verdict
from edgehaul.doctor.subject import Subject
from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.performance.profiling.profiler import measure_session
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.keywords import from_keywords
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import stage_model
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import (
    CheckFailedError,
    EdgehaulError,
    InvalidInputError,
    NotFoundError,
    UnreachableError,
)
from edgehaul_core.messages import PASSED, Capabilities, Description
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Array, Tensors, dtype_name, element_dtype

_CALLERS, _ROUNDS = 4, 8
_REPEAT_TOLERANCE = 0.01
"""A share of an output's largest value. A GPU may sum in another order each time, and in float16."""
_REFERENCE_TOLERANCE = 0.05
"""The same beside the reference. It is wide enough for an NPU; the push's own check is much closer."""
_REPORT_IT = "The back end breaks its contract on this device. Report that, with this output and `deploy logs`."


class _BrokenError(EdgehaulError):
    def __init__(self, message: str) -> None:
        super().__init__(message, hint=_REPORT_IT)


class _NotApplicableError(Exception):
    pass


class Contract:
    """Each step returns what it saw, or raises. The steps up to `profile` share the release that `push` made."""

    def __init__(self, connector: Connector, capabilities: Capabilities, subject: Subject) -> None:
        self._connector, self._capabilities, self._subject = connector, capabilities, subject
        self._name = f"edgehaul-doctor-{secrets.token_hex(4)}"
        self._version = 0
        self._samples: list[Tensors] = []
        self._answers: list[Outputs] = []

    def findings(self, on_progress: OnProgress) -> Iterator[Finding]:
        """Yield one for each step that can run. Raises UnreachableError if the connection is lost."""
        steps: dict[str, Callable[[], str]] = {
            "push": self._first_push,
            "answers": self._answer,
            "callers": self._many_callers,
            "bad input": self._bad_input,
            "wrong release": self._wrong_release,
            "rollback": self._update_and_roll_back,
            "reload": self._reload,
            "profile": self._profile,
            "float16": lambda: self._with_run_option("fp16"),
            "fast math": lambda: self._with_run_option("fast_math"),
            "int8": self._int8,
            "batching": self._batching,
        }
        with ExitStack() as undo:
            undo.callback(self._remove_if_reachable)
            for step, action in steps.items():
                on_progress(Progress(f"testing {step}"))
                yield _finding(step, action)
                if not self._version or (step == "answers" and not self._answers):
                    break
            yield _finding("removal", self._remove)

    def _first_push(self) -> str:
        try:
            pushed = self._push(**self._subject.first)
        except EdgehaulError as error:
            if self._subject.is_built_in and BACKENDS[self._capabilities.backend].vendor_compiler:
                error.hint = f"{error.hint} `--model FILE` tests with a model that is already compiled.".lstrip()
            raise
        self._version = pushed.version
        if pushed.check != PASSED and self._subject.has_reference:
            raise _BrokenError(f"the check was {pushed.check}: {pushed.check_reason}")
        if pushed.check != PASSED:
            raise _NotApplicableError(f"the model serves on {pushed.provider}, unchecked: {pushed.check_reason}")
        return f"checked on {pushed.provider}"

    def _answer(self) -> str:
        described = self._description()
        self._samples = self._subject.samples(described.inputs, self._check_samples())
        try:
            answers = [self._run(sample) for sample in self._samples]
        except InvalidInputError as error:
            if self._subject.has_reference:
                raise
            raise _NotApplicableError(f"the model rejects generated inputs: {error.message}") from error
        if not self._subject.has_reference and all(_are_equal(answer, answers[0]) for answer in answers):
            raise _NotApplicableError("no two generated inputs get different answers, so this model shows nothing")
        for spec in described.outputs:
            array = answers[0].get(spec.name)
            if array is None or dtype_name(array) != element_dtype(spec) or not spec.fits_shape(array):
                raise _BrokenError(f"the output {spec.name!r} is not as described")
        for sample, answer in zip(self._samples, answers, strict=True):
            if (expected := self._subject.reference(sample)) is not None:
                _require_close(answer, expected, _REFERENCE_TOLERANCE, "an answer differs from this host's reference")
        self._answers = answers
        return "the outputs are as described" + ", and match this host's reference" * self._subject.has_reference

    def _check_samples(self) -> list[Tensors]:
        with stage_model(DeviceContext.of(self._connector), self._name, PushOptions(), silent) as staged:
            copies = (staged.copy_of(sample.inputs) for sample in staged.subject.manifest.check.samples)
            return [read_npz(copy) for copy in copies if copy]

    def _many_callers(self) -> str:
        self._require_first_answers("beside other callers", callers=_CALLERS)
        return f"{_CALLERS} callers at once each got their own answers"

    def _bad_input(self) -> str:
        before = self._worker()
        if all(spec.shape is None for spec in self._description().inputs):
            raise _NotApplicableError("the model takes any shape")
        try:
            # Another rank, and for a packed picture another size.
            self._run({name: np.stack([array, array])[..., None] for name, array in self._samples[0].items()})
        except InvalidInputError:
            self._require_first_answers("after a bad request")
            if self._worker() != before:
                raise _BrokenError("a request of the wrong shape ended the worker") from None
            return "a request of the wrong shape failed alone"
        raise _BrokenError("a request of the wrong shape was answered")

    def _wrong_release(self) -> str:
        index = max(range(len(self._answers)), key=lambda at: sum(array.size for array in self._answers[at].values()))
        wrong = {name: _spoiled(array) for name, array in self._answers[index].items()}
        try:
            self._push(**self._subject.first | {"inputs": self._samples[index], "expected": wrong})
        except CheckFailedError:
            self._require_first_answers("after a refused push")
            return "it was refused, and the earlier release went on serving"
        raise _BrokenError("a release with wrong expected outputs was accepted")

    def _update_and_roll_back(self) -> str:
        sample, first = self._samples[0], self._answers[0]
        version = self._push(**self._subject.second).version
        if (answer := self._run(sample)).version != version or version == first.version:
            raise _BrokenError(f"version {answer.version} answered after the switch to a second release")
        expected = self._subject.reference(sample, second=True)
        _require_close(answer, expected or first, _REFERENCE_TOLERANCE, "the second release's answer is wrong")
        self._connector.link().client.rollback(self._name, None, False)
        self._require_first_answers("after a rollback")
        return "a second release served, and then the first again"

    def _reload(self) -> str:
        client, before = self._connector.link().client, self._worker()
        client.unload(self._name)
        client.load(self._name)
        if self._worker() == before:
            raise _BrokenError("the worker outlived the unloading of its model")
        self._require_first_answers("after the model was loaded again")
        return "a new worker set the device again, and answers alike"

    def _profile(self) -> str:
        session = measure_session(DeviceContext.of(self._connector), self._name, ProfileOptions(runs=20), silent)
        layers = f"{len(session.layers)} layers" if session.layers else f"no layers: {session.no_layers_reason}"
        return f"timed, with {layers}"

    def _with_run_option(self, option: str) -> str:
        if option not in self._capabilities.run_options:
            raise _NotApplicableError("the back end does not offer it on this device")
        return self._variant(**{option: True})

    def _int8(self) -> str:
        if not BACKENDS[self._capabilities.backend].int8:
            raise _NotApplicableError("the back end does not compute in Edgehaul's int8")
        return self._variant(compile=CompileOptions(quantize="static", calibration=self._subject.first.get("inputs")))

    def _batching(self) -> str:
        if "onnx" not in self._capabilities.formats:
            raise _NotApplicableError("the test model has a fixed batch size in this back end's format")
        detail = self._variant(**self._subject.batched, max_batch=_CALLERS)
        self._require_first_answers("in a batch", callers=_CALLERS, tolerance=_REFERENCE_TOLERANCE)
        return detail

    def _variant(self, **keywords: Any) -> str:
        """Push the built-in model in another way. It is the first release again, so no earlier step affects it."""
        if not self._subject.is_built_in:
            raise _NotApplicableError("it needs the built-in ONNX model")
        self._remove()
        pushed = self._push(**self._subject.first | keywords, require_check=True)
        self._version = pushed.version
        return f"checked on {pushed.provider}"

    def _require_first_answers(self, when: str, *, callers: int = 1, tolerance: float = _REPEAT_TOLERANCE) -> None:
        rounds = _ROUNDS if callers > 1 else 1
        with ThreadPoolExecutor(callers) as pool:
            for answer, first in zip(pool.map(self._run, self._samples * rounds), self._answers * rounds, strict=True):
                if answer.version != self._version:
                    raise _BrokenError(f"version {answer.version} answered {when}, and not {self._version}")
                _require_close(answer, first, tolerance, f"an answer changed {when}")

    def _push(self, model: Any, **keywords: Any) -> Deployment:
        options = from_keywords({"name": self._name, "backend": self._capabilities.backend, **keywords})
        with open_releases([model], options, self._connector.home) as providers:
            return push(self._connector, providers, silent)

    def _run(self, sample: Tensors) -> Outputs:
        return self._connector.infer(self._name, sample, live=False)

    def _description(self) -> Description:
        return self._connector.link().client.history(self._name).active.description

    def _worker(self) -> int | None:
        return next(model.worker_pid for model in self._connector.link().client.models() if model.name == self._name)

    def _remove(self) -> str:
        try:
            with suppress(NotFoundError):
                self._connector.link().client.remove(self._name)
        except EdgehaulError as error:
            raise type(error)(error.message, hint=f"`deploy remove {self._name}` deletes the test model.") from error
        return "the test model is gone"

    def _remove_if_reachable(self) -> None:
        with suppress(EdgehaulError):
            self._remove()


def _finding(step: str, action: Callable[[], str]) -> Finding:
    try:
        return Finding(step, Verdict.OK, action())
    except _NotApplicableError as reason:
        return Finding(step, Verdict.SKIPPED, str(reason))
    except UnreachableError:
        raise
    except EdgehaulError as error:
        return Finding.of(step, error)


def _require_close(answer: Mapping[str, Array], expected: Mapping[str, Array], share: float, message: str) -> None:
    """Outputs are paired in order, because a vendor's compiler renames them."""
    for (name, got), wanted in zip(answer.items(), expected.values(), strict=True):
        if got.dtype.kind == "f" and got.shape == wanted.shape:
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            agrees = np.allclose(got, wanted, rtol=0, atol=share * scale, equal_nan=True)
        else:
            agrees = np.array_equal(got, wanted)
        if not agrees:
            raise _BrokenError(f"{message}, in the output {name!r}")


def _are_equal(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    return all(np.array_equal(array, other[name], equal_nan=array.dtype.kind == "f") for name, array in one.items())


def _spoiled(array: Array) -> Array:
    """Values that no tolerance accepts."""
    if array.dtype.kind == "f":
        beyond = 1 + np.abs(np.nan_to_num(array)).max(initial=0)
        return np.asarray(np.where(array > 0, -beyond, beyond), array.dtype)
    return np.asarray(array + "?" if array.dtype.kind == "O" else ~array)
