"""Back ends that other distributions add through the entry point group `edgehaul.backends`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import edgehaul
from edgehaul.compiler.targets import TARGETS
from edgehaul.install.platforms import Platform, plan_for
from edgehaul.install.plugins import gather_plugins
from edgehaul_core.backend_specs import BACKENDS, BUILT_IN
from edgehaul_core.errors import BackendError, InstallError
from support.board import deploy, deploy_json
from support.models import X

EXAMPLE = Path(__file__).parents[2] / "examples" / "backend_plugin"
SPEC = "from edgehaul_core.backend_specs import *\nSPEC = BackendSpec({!r}, 'nowhere', {})"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A folder into which the example has been built and installed."""
    work = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, work / "source")
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--target", work / "site", source], check=True, timeout=150)
    return work / "site"


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs a distribution of one module, for this process and those that it starts."""
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setattr(BACKENDS, "_loaded", dict(BUILT_IN))

    def install(module, backend, code, *, record=True):
        (site / f"{module}.py").write_text(code)
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[edgehaul.backends]\n{backend} = {module}:SPEC\n")
        (info / "RECORD").write_text(f"{module}.py,,\n" if record else f"_{module}.pth,,\n")
        return site

    yield install
    for module in site.glob("*.py"):
        sys.modules.pop(module.stem, None)


def with_path(site):
    return {"env": {**os.environ, "PYTHONPATH": str(site)}}


def test_the_example_serves_on_this_machine(example, home, old):
    arguments = ("push", old, "--device", "local", "--target", "unoptimized")
    assert "no target named" in deploy(*arguments, expect=2).stderr
    (pushed,) = deploy_json(*arguments, **with_path(example))["devices"]
    assert (pushed["backend"], pushed["check"]) == ("unoptimized", "passed")


def test_agent_install_carries_the_example_to_a_device(example, machines, old):
    machine = machines()
    with machine.add() as device:
        arguments = ("push", old, "--device", "pi", "--backend", "unoptimized")
        refusal = deploy(*arguments, expect=1, **with_path(example)).stderr
        assert "no back end named 'unoptimized'" in refusal and "agent install" in refusal
    deploy("agent", "install", "--device", "pi", **with_path(example))
    (pushed,) = deploy_json(*arguments, **with_path(example))["devices"]
    assert (pushed["backend"], pushed["check"]) == ("unoptimized", "passed")
    assert str(example) not in machine.agent.environ()["PYTHONPATH"]
    with edgehaul.connect("pi") as device:
        assert device.run("net", {"x": X})["y"].tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent_runtime", "No module named 'absent_runtime'"),
        ("raise SystemExit('no licence')", "no licence"),
        ("SPEC = (", "SyntaxError"),
        ("SPEC = 3", "is not a BackendSpec"),
        (SPEC.format("other", ""), "is named 'other'"),
        (SPEC.format("npu", "formats=()"), "names no format"),
    ],
)
def test_a_broken_plugin_is_named_and_breaks_nothing_else(plugin, code, cause):
    plugin("bad", "npu", code)
    plugin("good", "dsp", SPEC.format("dsp", ""))
    with pytest.raises(BackendError, match=f"plug-in bad .*{cause}"):
        TARGETS["npu"]
    assert list(BACKENDS) == [*BUILT_IN, "dsp"] and TARGETS["dsp"].backend == "dsp"
    gathered = gather_plugins()
    assert "good.py" in gathered.files and "bad.py" not in gathered.files and cause in gathered.warnings[0]
    with pytest.raises(BackendError, match=cause):
        gather_plugins(["npu"])


def test_a_push_names_a_broken_plugin_and_other_pushes_go_on(plugin, home, old):
    site = plugin("bad", "npu", "import absent_runtime")
    refusal = deploy("push", old, "--device", "local", "--backend", "npu", expect=1, **with_path(site)).stderr
    assert "plug-in bad" in refusal and "absent_runtime" in refusal
    deploy("push", old, "--device", "local", **with_path(site))


def test_a_plugin_cannot_take_a_name_that_is_in_use(plugin):
    for module, backend in [("one", "npu"), ("two", "npu"), ("three", "cpu"), ("four", "arm")]:
        plugin(module, backend, SPEC.format(backend, ""))
    with pytest.raises(BackendError, match="one and two both"):
        BACKENDS["npu"]
    assert dict(BACKENDS) == BUILT_IN and TARGETS["arm"].backend == "cpu"
    gathered = gather_plugins(["cpu"])
    assert not gathered.files and sum("built in" in warning for warning in gathered.warnings) == 2


def test_an_install_brings_a_plugins_libraries_and_survives_its_removal(plugin):
    plugin("vendor", "npu", SPEC.format("npu", "libraries=(Library('npu-runtime', 'npu', '2.1'),)"))
    assert "npu-runtime>=2.1" in plan_for(Platform("aarch64", "3.11", "2.36"), ["npu"]).requirements
    (warning,) = plan_for(Platform("aarch64", "3.11", "2.36", installed_backends=("gone",))).warnings
    assert "no working gone back end" in warning


def test_an_editable_plugin_is_carried_and_a_compiled_one_is_refused(plugin):
    site = plugin("editable", "npu", SPEC.format("npu", ""), record=False)
    assert "editable.py" in gather_plugins(["npu"]).files
    (site / "fast.cpython-311-x86_64-linux-gnu.so").touch()
    (site / "editable-1.0.dist-info/RECORD").write_text("fast.cpython-311-x86_64-linux-gnu.so,,\n")
    with pytest.raises(InstallError, match="compiled for this host"):
        gather_plugins(["npu"])


def test_built_in_back_ends_cause_no_scan(board, old):
    forbid = "import sys; sys.modules['edgehaul_core.backend_plugins'] = None"
    board.inject("agent", forbid)
    assert board.push(old, backend="cpu").check == "passed" and board.status()
    for words in (["--help"], ["list", "--device", "board"]):
        program = f"{forbid}; import runpy; runpy.run_module('edgehaul')"
        subprocess.run([sys.executable, "-c", program, *words], check=True, capture_output=True, timeout=60)
