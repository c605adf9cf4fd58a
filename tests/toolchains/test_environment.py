"""A toolchain is installed whole or not at all, by the real uv."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import edgehaul
from edgehaul.cli import app
from edgehaul.common.progress import silent
from edgehaul.state.home import Home
from edgehaul.toolchains import builder
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.specs import TOOLCHAINS, PackageSource
from edgehaul_core.errors import ConfigError, InstallError, NotFoundError, StorageError, TimedOutError
from support.board import deploy, has_ended, wait_until
from support.toolchains import TINY, output_of, without_network

INSTALL = """
import dataclasses, signal, sys, edgehaul
from edgehaul.toolchains.specs import TOOLCHAINS, ToolchainSpec
signal.signal(signal.SIGINT, signal.default_int_handler)
TOOLCHAINS["tiny"] = ToolchainSpec("tiny", "", "", ("tiny==1",), sys.argv[1])
edgehaul.install_toolchain("tiny")
"""


@pytest.fixture(autouse=True)
def offline(home, tmp_path, monkeypatch):
    for name, value in without_network(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(TOOLCHAINS, "tiny", TINY)


def tiny(**changes):
    return ToolchainEnvironment(replace(TINY, **changes), Home.from_environment())


def version_in(environment, folder):
    return output_of(environment, "-c", "import tiny; print(tiny.VERSION)", folder=folder).strip()


def left_in(home):
    return sorted(path.name for path in (home / "toolchains").iterdir())


def pausing_probe(folder):
    """It notes its process id in `started`, and lasts until `resume` exists."""
    started, resume = str(folder / "started"), str(folder / "resume")
    return (
        f"import os, time\nopen({started!r}, 'a').write(f'{{os.getpid()}} ')\n"
        f"while not os.path.exists({resume!r}): time.sleep(0.02)"
    )


def started(folder):
    return wait_until(lambda: (folder / "started").exists() and (folder / "started").read_text().split())


def test_the_commands_install_list_and_remove(home):
    def answer(*words):
        done = CliRunner().invoke(app, ["toolchain", *words, "--json"], catch_exceptions=False)
        return json.loads(done.stdout)

    def installed():
        return {entry["name"]: entry["installed"] for entry in answer("list")["toolchains"]}

    assert installed() == {"ncnn": False, "paddle": False, "rknn": False, "torch": False, "tiny": False}
    status = answer("install", "tiny")
    assert (status["path"], status["licence"]) == (str(home / "toolchains/tiny"), "MIT") and status["size_bytes"]
    assert installed()["tiny"]
    assert not answer("remove", "tiny")["installed"]
    assert not installed()["tiny"] and left_in(home) == ["tiny.lock"]
    assert not edgehaul.remove_toolchain("tiny").installed
    with pytest.raises(NotFoundError, match="Did you mean 'torch'"):
        edgehaul.install_toolchain("pytorch")


def test_first_use_installs_with_progress_and_programs_run_from_their_final_place(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EDGEHAUL_HOME", str(tmp_path / "it's [a] home"))
    with caplog.at_level(logging.INFO, "edgehaul.toolchains"), tiny().run("tiny", folder=tmp_path) as process:
        assert list(process.lines(time.monotonic() + 60, TimedOutError("late"))) == ["1"]
    assert caplog.messages[0] == "installing the tiny toolchain (licence: MIT)"
    assert any("Installed 1 package" in message for message in caplog.messages)


def test_a_toolchain_with_its_own_licence_comes_only_on_request(tmp_path):
    environment = tiny(on_request=True, licence="the vendor's terms")
    with pytest.raises(ConfigError, match=r"the vendor's terms.*`deploy toolchain install tiny`"):
        version_in(environment, tmp_path)
    environment.install(silent)
    assert version_in(environment, tmp_path) == "1"


def test_other_requirements_replace_an_environment_only_if_they_can_be_had(tmp_path):
    tiny().install(silent)
    with pytest.raises(InstallError, match="tiny==3"):
        tiny(requirements=("tiny==3",)).install(silent)
    assert tiny().is_installed()
    assert version_in(tiny(requirements=("tiny==2",)), tmp_path) == "2"
    assert not tiny().is_installed()


def test_sources_are_tried_in_order(tmp_path):
    sources = (PackageSource(("tiny==3",)), PackageSource(("tiny==1",), note="second"), PackageSource(note="third"))
    environment, steps = tiny(requirements=("tiny",), sources=sources), []
    environment.install(lambda progress: steps.append(progress.step))
    assert version_in(environment, tmp_path) == "1"
    assert [step.rpartition(" ")[2] for step in steps if step.endswith(("second", "third"))] == ["second"]


def test_with_no_network_the_error_gives_the_cause_and_the_fix(home, tmp_path):
    (tmp_path / "net").mkdir()
    program = {"base_code": {"magic": "pir"}, "program": {"regions": [{"blocks": [{"ops": []}]}]}}
    (tmp_path / "net/model.json").write_text(json.dumps(program))
    said = " ".join(deploy("inspect", tmp_path / "net", expect=1, timeout=120).stderr.split())
    assert said.startswith("installing the paddle toolchain (licence: Apache-2.0)")
    assert "could not be installed" in said and "network was disabled" in said and "UV_FIND_LINKS" in said
    assert left_in(home) == ["paddle.lock"]


def test_an_environment_that_does_not_work_is_not_kept(home):
    with pytest.raises(InstallError, match=r"does not work on this host: .*No module named 'libgomp'"):
        tiny(probe="import libgomp").install(silent)
    assert left_in(home) == ["tiny.lock"]


def test_an_installation_has_a_deadline(home, tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "TIMEOUT_S", 1)
    with pytest.raises(TimedOutError, match="took over 1 s"):
        tiny(probe=pausing_probe(tmp_path)).install(silent)
    assert left_in(home) == ["tiny.lock"]


def test_a_home_that_cannot_be_written_is_named(home):
    (home / "toolchains").write_text("a file")
    with pytest.raises(StorageError, match="EDGEHAUL_HOME"):
        tiny().install(silent)


def test_of_two_processes_one_installs_and_the_other_waits(tmp_path):
    probe, waiting = pausing_probe(tmp_path), threading.Event()
    with subprocess.Popen([sys.executable, "-c", INSTALL, probe]) as first, ThreadPoolExecutor() as pool:
        try:
            started(tmp_path)
            second = pool.submit(tiny(probe=probe).install, lambda progress: waiting.set())
            assert waiting.wait(60) and not tiny().is_installed()
        finally:
            (tmp_path / "resume").touch()
        second.result(60)
    assert (first.returncode, len(started(tmp_path)), version_in(tiny(), tmp_path)) == (0, 1, "1")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_installation_counts_as_none(home, tmp_path, ending):
    with subprocess.Popen([sys.executable, "-c", INSTALL, pausing_probe(tmp_path)], stderr=subprocess.DEVNULL) as first:
        (child,) = started(tmp_path)
        first.send_signal(ending)
    assert not tiny().is_installed()
    assert ending == signal.SIGKILL or has_ended(int(child))
    (tmp_path / "resume").touch()
    assert version_in(tiny(), tmp_path) == "1"
    assert left_in(home) == ["tiny", "tiny.lock"]


def test_a_toolchain_is_not_removed_under_a_running_program(tmp_path):
    waiting = threading.Event()
    with ThreadPoolExecutor() as pool:
        with tiny().run("python", "-c", "input()", folder=tmp_path):
            removal = pool.submit(tiny().remove, lambda progress: waiting.set())
            assert waiting.wait(60) and tiny().is_installed()
        removal.result(60)
    assert not tiny().is_installed()


def test_a_program_gets_no_telemetry_and_keeps_out_of_the_users_home(tmp_path):
    code = "import os; print(os.environ['DO_NOT_TRACK'], os.environ['OWN'], os.path.expanduser('~'))"
    assert output_of(tiny(variables={"OWN": "x"}), "-c", code, folder=tmp_path) == f"1 x {tmp_path}\n"


def test_wheels_are_found_where_pip_is_configured_to_look(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PIP_FIND_LINKS")
    Path("pip.conf").write_text("[install]\nfind-links =\n  wheels\n  missing\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    assert builder.pip_find_links() == [str(tmp_path / "wheels")]
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert builder.pip_find_links() == []
    monkeypatch.setenv("UV_FIND_LINKS", "wheels")
    assert version_in(tiny(), tmp_path) == "1"
