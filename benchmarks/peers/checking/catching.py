"""How many wrong copies of a model the check refuses, beside `numpy.allclose` on one random input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import onnx

from edgehaul.check import Reference, make_reference
from edgehaul.check.precision import FLOAT16, FLOAT32
from edgehaul_core.comparison import describe_failures
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from peers.checking.models import RealModel
from peers.checking.mutants import mutants

INT8 = "int8"
CHECKED = 8
"""The real samples that an int8 check gets. The other half only helps to tell which mutants are wrong."""
ALLCLOSE = {FLOAT32: (1e-3, 1e-5), FLOAT16: (1e-2, 1e-2), INT8: (1e-1, 1e-1)}
"""`rtol` and `atol`."""

Run = Callable[[dict], dict]


def load(model: object) -> Run:
    options = session_options()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return OrtSession(model, options).run


def random_input(reference: Reference) -> dict:
    """Standard normal floats in the shapes of the check's first sample. Masks, ids and settings stay as they are."""
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(array.shape).astype(array.dtype) if array.dtype.kind == "f" else array
        for name, array in reference.inputs[0].items()
    }


def allclose(outputs: dict, expected: dict, precision: str) -> bool:
    return all(
        outputs[name].shape == array.shape and np.allclose(outputs[name], array, *ALLCLOSE[precision])
        for name, array in expected.items()
    )


def is_wrong(run: Run, samples: Iterable[dict], answers: Iterable[dict]) -> bool:
    """Some output moves by a tenth of its largest value, and by 0.05, on a real sample."""
    try:
        return any(
            outputs[name].shape != array.shape
            or not np.abs(outputs[name] - array).max() < max(0.1 * np.abs(array).max(), 0.05)
            for sample, expected in zip(samples, answers, strict=True)
            for outputs in [run(sample)]
            for name, array in expected.items()
        )
    except EdgehaulError:
        return True


def outcome(reference: Reference, run: Run) -> str:
    try:
        if describe_failures(reference.judge(map(run, reference.inputs))):
            return "refused"
    except EdgehaulError:
        return "refused"
    return "skipped" if reference.skip_reason else "passed"


def count(model: RealModel, seed: int = 0) -> Counter:
    """Keys are "wrong", and (precision, outcome), where "allclose" is one more outcome: the peer refuses."""
    generated, real = make_reference(model.path), make_reference(model.path, inputs=model.samples[:CHECKED])
    references = {
        FLOAT32: generated,
        FLOAT16: generated.at(generated.precision.at_most(FLOAT16)),
        INT8: real.at(real.precision.after("static")),
    }
    source, noise, counts = load(model.path), random_input(generated), Counter()
    answers, answer_to_noise = list(map(source, model.samples)), source(noise)
    for kind, mutant in mutants(onnx.load(model.path), seed):
        try:
            run = load(mutant.SerializeToString())
            on_noise = run(noise)
        except EdgehaulError:
            continue  # It does not run at all, which any check sees.
        if is_wrong(run, model.samples, answers):
            counts["wrong"] += 1
            for precision, reference in references.items():
                counts[precision, result := outcome(reference, run)] += 1
                counts[precision, "allclose"] += not allclose(on_noise, answer_to_noise, precision)
                if result != "refused":
                    print(f"  {model.name} with {kind} is {result} at {precision}", flush=True)
    return counts
