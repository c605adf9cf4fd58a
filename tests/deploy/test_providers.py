"""What all pushes share, whatever makes their releases: the fallback to the next target, and vendors' compilers."""

import threading
from dataclasses import dataclass, replace

import pytest

from edgehaul import CompileOptions
from edgehaul.common.progress import silent
from edgehaul.compiler.compiler import compile_model
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.job import CompileJob
from edgehaul.registry.variants import build_variants
from edgehaul.release import builder, vendors
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.state.home import Home
from edgehaul_core import errors
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.fallback import first_that_works


@dataclass(frozen=True)
class Toolchain:
    soc: str


class OrtCompiler:
    """Stands for any vendor's compiler: it builds `.ort` files, which the cpu back end really runs."""

    name, hardware, format = "toy", "Toy", "ort"

    def given_flags(self, options):
        return []

    def find_toolchain(self, options, device):
        return Toolchain("toy1")

    def prepare(self, model, options, reference_inputs):
        return CompileJob.prepare(model, options, **reference_inputs)

    def skip_reason(self, job):
        return job.reference.skip_reason

    def build(self, job, toolchain, folder, cache):
        report = compile_model(job, CompileConfig(), output := folder / "built.ort", cache)
        return vendors.VendorModel(ModelFiles.gather(output, "model"), None, report, job.reference, "Ask Toy.")


TOY = OrtCompiler()


def name_compiler(monkeypatch, name):
    monkeypatch.setitem(BACKENDS._loaded, "cpu", replace(BACKENDS["cpu"], formats=("ort",), vendor_compiler=name))


def test_a_specification_is_all_that_a_push_needs_to_use_a_vendors_compiler(board, old, new, monkeypatch):
    name_compiler(monkeypatch, f"{__name__}:TOY")
    assert board.push(old).check == "passed" and board.factor() == 2
    assert board.history("net").active.manifest.model == "model/main.ort"
    with pytest.raises(errors.CheckFailedError, match=r"Ask Toy\..*still serving"), monkeypatch.context() as wrong:
        stale = OrtCompiler().build(CompileJob.prepare(old, CompileOptions()), None, old.parent, None)
        wrong.setattr(TOY, "build", lambda job, *_: replace(stale, reference=job.reference))
        board.push(new)
    name_compiler(monkeypatch, "no_such_module:TOY")
    with pytest.raises(errors.BackendError, match=r"compiler cannot be loaded.*no_such_module"):
        board.push(new)


def test_different_targets_compile_side_by_side(old, monkeypatch):
    both = threading.Barrier(2, timeout=60)

    def compile_when_both_are_here(*arguments):
        both.wait()
        return compile_model(*arguments)

    monkeypatch.setattr(builder, "compile_model", compile_when_both_are_here)
    options = PushOptions(compile=CompileOptions(targets=("opencl", "cpu")))
    with builder.ReleaseBuilder(old, options, Home.from_environment()) as releases:
        variants = [variant for variant, _ in build_variants(releases, silent)]
    assert [variant.target for variant in variants] == ["opencl", "cpu"]
    assert variants[0].manifest.source.digest == variants[1].manifest.source.digest


def failing(causes):
    def attempt(target):
        if target in causes:
            raise causes[target]
        return target

    return attempt


def test_a_failure_of_the_link_tries_no_other_target():
    with pytest.raises(errors.UnreachableError):
        first_that_works(["cuda", "cpu"], failing({"cuda": errors.UnreachableError("gone")}))


def test_a_cause_that_all_targets_share_is_named_once():
    causes = {"cuda": errors.DriverError("no driver")} | dict.fromkeys(["arm", "cpu"], errors.CorruptModelError("cut"))
    with pytest.raises(errors.CorruptModelError) as raised:
        first_that_works(list(causes), failing(causes))
    assert raised.value.message == "the target cuda was skipped: no driver; cut"
