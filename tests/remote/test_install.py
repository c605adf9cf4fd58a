import os
import shutil
import sys
import tarfile
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgehaul
import edgehaul_client
from edgehaul.install import archives, installer
from edgehaul.install.libraries import LIBRARIES
from edgehaul.install.platforms import Platform, plan_for
from edgehaul.state.inventory import Inventory
from edgehaul_core.endpoint import running_pid
from edgehaul_core.errors import BackendError, ConfigError, InstallError, StorageError
from edgehaul_core.runtimes.packages import install_hint
from support import arm_boards, http_calls, models, tools, vision
from support.board import Board, deploy, deploy_json, has_ended, wait_until
from support.machine import STRANGER
from support.models import X
from support.om_files import write_om
from support.prometheus import free_address
from support.tflite_files import write_relu

EXTRAS = {"litert": "ai-edge-litert>=1.3", "opencl": "tinygrad>=0.14,<0.15"}
NEWEST_PYTHON = "3.14"
"""The newest for which ONNX Runtime has wheels."""
WRECK_THE_STORE = """
def serve(store):
    (store / "catalog.sqlite").write_bytes(b"half migrated")
    for blob in store.glob("blobs/*"):
        blob.unlink()
    raise SystemExit("the migration failed")
"""


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Makes the host send an agent with text appended to one of its files."""
    original = archives.package_folder

    def change(file, text):
        for package in ("edgehaul_agent", "edgehaul_core"):
            shutil.copytree(original(package), tmp_path / "release" / package, dirs_exist_ok=True)
        (tmp_path / "release/edgehaul_client").mkdir(exist_ok=True)
        shutil.copy(edgehaul_client.__file__, tmp_path / "release/edgehaul_client")
        with (tmp_path / "release" / file).open("a") as source:
            source.write(text)
        monkeypatch.setattr(archives, "package_folder", lambda name: tmp_path / "release" / name)

    return change


@pytest.mark.timeout(840)
@pytest.mark.parametrize("kind", [os.uname().machine, pytest.param("emulated", marks=pytest.mark.arm)])
def test_a_bare_board_is_installed_upgraded_saved_from_a_broken_upgrade_and_left_clean(
    machines, tmp_path, next_release, kind
):
    python, kind = (tools.arm_python(), "aarch64") if kind == "emulated" else (tools.conda_python("3.9"), kind)
    machine = machines(python=python, bare=True)
    added = deploy("device", "add", "pi", "pi", "--ssh-config", machine.ssh_config, "--transport", "ssh").stdout
    assert f"{kind} (64-bit)" in added and "device's own" not in added
    (pushed,) = deploy_json("push", models.convolutional(tmp_path / "cnn.onnx"), "--device", "pi")["devices"]
    assert pushed["check"] == "passed"
    image = {"x": np.ones((1, 3, 16, 16))}
    with edgehaul.connect("pi") as device:
        answer = device.run("cnn", image)["y"].tolist()

        session = device.profile("cnn", edgehaul.ProfileOptions(runs=5, warm_up_runs=1))
        assert session.points[0].runs == 5 and session.layers_mapped_share > 0.95
        samples = [{"x": np.random.default_rng(seed).random((1, 3, 16, 16))} for seed in range(4)]
        quick = edgehaul.TuneOptions(min_snr_db=20, max_candidates=1)
        tuning = device.tune(tmp_path / "cnn.onnx", tmp_path / "tuned.onnx", quick, inputs=samples, threads=1)
        assert tuning.candidates[-1].accuracy.snr_db > 20 and (tmp_path / "tuned.onnx").exists()

        next_release("edgehaul_core/__init__.py", '__version__ = "99.0"\n')
        assert device.install_agent().sent_bytes < 1_000_000
        assert (device.status().agent.version, device.status().agent.machine) == ("99.0", kind)

        next_release("edgehaul_agent/daemon.py", WRECK_THE_STORE)
        with pytest.raises(InstallError, match=r"earlier one and its store are back.*migration failed"):
            device.install_agent()
        assert (device.status().agent.version, device.run("cnn", image)["y"].tolist()) == ("99.0", answer)
        assert len(list(machine.root.glob("versions/*"))) == 1

        processes = [machine.agent.pid, device.models()[0].worker_pid]
    deploy("agent", "uninstall", "--device", "pi", "--yes")
    assert list(machine.home.iterdir()) == [] and not Path(f"/tmp/edgehaul-{STRANGER}").exists()
    wait_until(lambda: all(map(has_ended, processes)))


def serves_applications(machine, http_address):
    """The device's own Python finds the client by itself. It has no NumPy, so it borrows the agent's."""
    example = (tools.ROOT / "examples/on_device.py").read_bytes()
    printed = machine.ssh('PYTHONPATH="$HOME/.edgehaul/current/libraries" python3 - net', input=example)
    assert "gave y: float32 (1, 4), mean 2" in printed and "from four threads" in printed
    assert http_calls.call(http_address, body=http_calls.request_for())[1]["outputs"][0]["data"] == [2, 4, 6, 8]
    with closing(HTTPConnection(http_address, timeout=120)) as connection:
        large = np.random.default_rng(0).random((100_000, 4), np.float32)
        assert np.array_equal(http_calls.infer(connection, large)[2], 2 * large)


def predicts(device, folder):
    model = models.save(folder / "colours.onnx", vision.COLOURS, opsets='"": 13', w=np.eye(3, dtype=np.float32))
    assert device.push(model, task="classify", images=edgehaul.ImageOptions(resize="crop")).check == "passed"
    assert device.predict("colours", vision.encoded(Image.new("RGB", (90, 60), vision.BLUE), "JPEG"))[0].index == 2


@pytest.mark.timeout(600)
@pytest.mark.field_report("microsoft/onnxruntime#26174")
def test_an_arm_board_serves_its_own_applications_and_http(machines, old, toolchains, data, tmp_path):
    machine, address = machines(python=tools.arm_python()), free_address()
    with machine.add(http_address=address, backend="ncnn") as device:
        device.push(old, backend="cpu")
        assert device.status().agent.machine == "aarch64"
        serves_applications(machine, address)
        arm_boards.serves_small_models_on_ncnn(device, data)
        predicts(device, tmp_path)
        source, flat = models.convolutional(tmp_path / "cnn.onnx"), tmp_path / "flat.ort"
        edgehaul.compile(source, flat, edgehaul.CompileOptions(targets=["arm"]), device=device)
        assert device.push(flat, source=source, backend="cpu").check == "passed"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", ["3.9", NEWEST_PYTHON])
def test_the_agent_works_on_the_oldest_and_the_newest_python(machines, old, new, save, tmp_path, version):
    machine, address = machines(python=tools.conda_python(version)), free_address()
    with machine.add(transport="direct", http_address=address) as device:
        assert device.status().agent.python.startswith(f"{version}.")
        device.push(old)
        device.push(new)
        device.rollback("net")
        device.reset()
        assert device.run("net", {"x": X})["y"][0, 0] == 2
        serves_applications(machine, address)
        source = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
        assert device.push(write_om(tmp_path / "npu.om"), source=source, backend="ascend-sim").check == "passed"
        if version == "3.9":
            (warning,) = device.install_agent(backends=["rknn"]).warnings
            assert "no rknpu driver" in warning and "Copy librknnrt.so" in warning
            brings_litert_when_told_and_keeps_it(device, write_relu(tmp_path / "relu.tflite"))
        assert device.logs() and device.uninstall_agent()


@pytest.mark.timeout(600)
def test_the_agent_works_with_the_oldest_libraries_that_it_takes_from_a_device(machines, home, monkeypatch, tmp_path):
    oldest = {library.distribution: library.oldest for library in LIBRARIES}
    python = tools.python_with("3.9", [f"{name}=={version}.*" for name, version in oldest.items()])
    first, second = models.layered(tmp_path / "a/net.onnx"), models.layered(tmp_path / "b/net.onnx", retrained=3)
    machine, address = machines(python=python), free_address()
    with machine.add(transport="direct", http_address=address) as device:
        assert device.install_agent().reused.keys() >= {"grpcio", "numpy", "onnxruntime", "cryptography", "zstandard"}
        whole, change = device.push(first), device.push(second)
        assert (whole.check, change.check, device.status().agent.transport) == ("passed", "passed", "direct")
        assert change.sent_bytes < whole.sent_bytes / 2
        device.push(models.scaling(tmp_path / "c/net.onnx", 2, opsets='"": 13'))
        serves_applications(machine, address)
        predicts(device, tmp_path)
    with Board(home, "here", monkeypatch, f'python = "{python}"') as here:
        assert "ONNX Runtime 1.11" in here.push(first).provider
    with Board(home, "nowhere", monkeypatch, 'python = "/no/python"') as nowhere, pytest.raises(ConfigError):
        nowhere.push(first)


def brings_litert_when_told_and_keeps_it(device, model):
    with pytest.raises(BackendError, match="deploy agent install --backend litert"):
        device.push(model)
    device.install_agent(backends=["litert"])
    assert device.push(model).check == "passed"
    assert device.install_agent().sent_bytes < 1_000_000


@pytest.mark.timeout(600)
@pytest.mark.field_report("bitsy-ai/octoprint-nanny-plugin#63")
def test_a_32_bit_board_is_told_what_to_install_and_then_works(machines, tmp_path, toolchains, data):
    """Its kernel is this machine's, and so 64-bit."""
    machine = machines(python=tools.arm_python("armhf"))
    with pytest.raises(InstallError, match=r"32-bit.*apt install (python3-\w+ ?)+$") as refusal:
        machine.add()
    assert list(machine.home.iterdir()) == []
    arm_boards.give_packages(machine, refusal.value.hint.partition("apt install ")[2])
    with machine.add(transport="direct") as device:
        warning = "the device has no requests, so it cannot follow a registry or use remote write"
        assert warning in machine.added.warnings
        assert 'backend = "ncnn"' in machine.added.file.read_text()
        sent = {path.name for path in (machine.root / "current/libraries").iterdir()}
        assert "ncnn" in sent and sent.isdisjoint(["tqdm", "portalocker", "requests"])
        arm_boards.serves_small_models_on_ncnn(device, data)
        assert device.push(write_om(tmp_path / "net.om"), backend="ascend-sim").version == 1


def test_a_32_bit_board_gets_ncnn_as_its_default_unless_it_has_a_runtime_of_its_own():
    debian = {"grpc": "1.51.1", "google.protobuf": "4.21.12", "numpy": "1.21.5"}
    pi = Platform("aarch64", "3.11", "2.36", pointer_bits=32, modules=debian)
    plan = plan_for(pi)
    assert ([library.distribution for library in plan.standalone], plan.default_backend) == (["ncnn"], "ncnn")
    assert plan_for(pi, default_backend="opencl").default_backend is None
    assert plan_for(replace(pi, modules={**debian, "onnxruntime": "1.16"})).default_backend is None
    for other in (replace(pi, machine="armv6l"), replace(pi, glibc="2.28"), replace(pi, machine="i686")):
        plan = plan_for(other)
        assert (plan.standalone, plan.default_backend) == ((), None)
        assert "the device has no onnxruntime, so it cannot run ONNX models" in plan.warnings
        with pytest.raises(InstallError, match="ncnn, which has no wheels"):
            plan_for(other, ["ncnn"])


def test_an_upgrade_of_a_32_bit_board_records_its_back_end_and_survives_a_missing_wheel(machines, home, monkeypatch):
    """The machine is this one, and its own ncnn stands in for the wheel."""
    with machines().add() as device:
        file = home / "devices/pi.toml"
        file.write_text(f"# In the shed.\n{file.read_text()}")
        real_plan, offline = installer.plan_for, InstallError("the wheels could not be fetched")

        def plan(platform, *arguments, **options):
            modules = {**platform.modules, "onnxruntime": None, "ncnn": None}
            return real_plan(
                replace(platform, machine="armv7l", pointer_bits=32, modules=modules), *arguments, **options
            )

        def fetch(plan, work):
            if plan.standalone and offline:
                raise offline
            (work / "site").mkdir()
            return work / "site"

        monkeypatch.setattr(installer, "plan_for", plan)
        monkeypatch.setattr(archives, "fetch_wheels", fetch)
        installed = device.install_agent()
        assert installed.new_backend is None and offline.message in installed.warnings
        offline = None
        assert device.install_agent().new_backend == "ncnn"
        assert file.read_text().startswith('# In the shed.\nbackend = "ncnn"')
        assert device._backend(None) == "ncnn"


def test_the_plan_follows_the_interpreter_and_reuses_what_is_there():
    jetson = {"onnxruntime": "1.19.0", "numpy": "1.21.5", "google.protobuf": "3.12.4", "cryptography": "3.4.8"}
    plan = plan_for(Platform("aarch64", "3.10", "2.35", modules=jetson))
    assert [requirement.split(">")[0] for requirement in plan.requirements] == [
        "grpcio",
        "protobuf",
        "requests",
        "prometheus-client",
        "cramjam",
        "zstandard",
        "pyfastcdc",
        "pillow",
        "nvidia-ml-py",
    ]
    assert (plan.platform.wheel_tag, plan.reused["onnxruntime"]) == ("aarch64-manylinux_2_35", "1.19.0")
    assert "numpy>=1.21,<2" in plan_for(Platform("aarch64", "3.9", "2.17")).requirements
    assert (
        "numpy>=1.21,<2" in plan_for(Platform("aarch64", "3.9", "2.31", modules={"onnxruntime": "1.11"})).requirements
    )
    assert Platform("aarch64", "3.13", "2.41").wheel_tag == "aarch64-manylinux_2_40"
    assert "does not import" in plan_for(Platform("x86_64", "3.11", "2.36", modules={"onnxruntime": ""})).warnings[0]
    for platform, message in (
        (Platform("aarch64", "3.11", "2.36", pointer_bits=32), "32-bit.*python3-grpcio"),
        (Platform("aarch64", "3.12", None), "no glibc.*grpcio"),
        (Platform("aarch64", "3.8", "2.31"), "Python 3.8.*3.9 or later.*--python"),
    ):
        with pytest.raises(InstallError, match=message):
            plan_for(platform)


@pytest.mark.parametrize(
    ("facts", "backends", "default", "extras"),
    [
        ({}, [], "cpu", []),
        ({}, [], "litert", ["litert"]),
        ({}, ["opencl"], "litert", ["litert", "opencl"]),
        ({}, [], "cuda", ["opencl"]),
        ({"modules": {"onnxruntime": "1.23"}, "providers": ("CUDAExecutionProvider",)}, [], "cuda", []),
        ({"modules": {"tinygrad": "0.14.2"}}, ["opencl"], "cpu", []),
        ({"modules": {"tinygrad": "0.15.0"}}, ["opencl"], "cpu", ["opencl"]),
        ({"installed_backends": ("litert",)}, [], "cpu", ["litert"]),
    ],
)
def test_the_plan_brings_the_runtimes_that_back_ends_need(facts, backends, default, extras):
    plan = plan_for(Platform("aarch64", "3.11", "2.36", **facts), backends, default)
    assert [name for name, requirement in EXTRAS.items() if requirement in plan.requirements] == extras
    assert not plan.warnings


@pytest.mark.parametrize(
    ("backend", "cure"),
    [("opencl", "3.11.*--python"), ("cuda", "JetPack"), ("tensorrt", "onnxruntime-gpu"), ("migraphx", "AMD's build")],
)
def test_a_runtime_that_cannot_be_brought_is_refused_when_named_and_blocks_no_upgrade(backend, cure):
    platform = Platform("aarch64", "3.10", "2.35")
    with pytest.raises(InstallError, match=cure) as refusal:
        plan_for(platform, [backend])
    assert plan_for(platform, default_backend=backend).warnings == (str(refusal.value),)


def test_litert_gets_a_numpy_that_suits_it_and_a_32_bit_board_only_pure_python():
    debian = {"grpc": "1.51.1", "google.protobuf": "4.21.12", "numpy": "1.21.5"}
    assert "numpy" not in plan_for(Platform("aarch64", "3.10", "2.35", modules=debian), ["litert"]).reused
    small = Platform("armv7l", "3.11", "2.36", pointer_bits=32, modules=debian)
    assert plan_for(small, ["opencl"]).requirements == ("prometheus-client>=0.20", "nvidia-ml-py>=12", EXTRAS["opencl"])
    with pytest.raises(InstallError, match="ai-edge-litert, which has no wheels"):
        plan_for(small, ["litert"])


def test_an_agent_on_the_host_is_told_the_library_behind_the_extra():
    assert f"{sys.executable} -m pip install 'ai-edge-litert>=1.3'" in install_hint("litert")


def test_a_missing_interpreter_and_a_full_disk_are_named(machines):
    machine = machines()
    with pytest.raises(InstallError, match=r"no python3\.99.*--python"):
        machine.add(python="python3.99")
    machine.inject(
        "other", "import shutil; usage = shutil.disk_usage('/'); shutil.disk_usage = lambda p: usage._replace(free=9)"
    )
    with pytest.raises(StorageError, match="has 9 B"):
        machine.add()


@pytest.mark.field_report("grpc/grpc#30039")
def test_a_library_that_does_not_import_stops_the_install_before_anything_changes(machines, next_release):
    machine = machines()
    next_release("edgehaul_agent/daemon.py", 'raise ImportError("libc.so.6: version `GLIBC_2.33\' not found")')
    with pytest.raises(InstallError, match=r"nothing changed.*GLIBC_2\.33.*newer C library"):
        machine.add()
    assert list(machine.home.iterdir()) == []


def test_an_upgrade_under_which_a_model_stops_serving_is_undone(machines, old, next_release):
    with machines().add() as device:
        device.push(old)
        next_release("edgehaul_agent/backends/cpu.py", "CpuModel.run = lambda self, inputs: {'y': inputs['x']}")
        with pytest.raises(InstallError, match="'net' stopped serving: the check failed"):
            device.install_agent()
        assert device.run("net", {"x": X})["y"][0, 0] == 2


def test_an_upgrade_that_is_cut_off_is_undone_at_the_next_start(machines, old, next_release):
    machine = machines()
    with machine.add() as device:
        device.push(old)
        next_release("edgehaul_agent/daemon.py", WRECK_THE_STORE)
        with (archives.package_folder("edgehaul_agent") / "install/installation.py").open("a") as source:
            source.write("autostart.stop_unit = lambda store: os._exit(9)")
        with pytest.raises(InstallError, match="status 9"):
            device.install_agent()
        assert (machine.root / "store/catalog.sqlite").read_bytes() == b"half migrated"
        assert device.run("net", {"x": X})["y"][0, 0] == 2


def test_the_earlier_agent_cannot_slip_in_and_pass_for_the_new_one(machines, old, next_release):
    machine = machines()
    with machine.add() as device:
        device.push(old)
        next_release("edgehaul_agent/daemon.py", WRECK_THE_STORE)
        with (archives.package_folder("edgehaul_agent") / "install/installation.py").open("a") as source:
            start = [str(machine.root / "current/agent"), "start"]
            source.write(f"take = Snapshot.take\nSnapshot.take = lambda self: (take(self), _run({start}, 60))")
        with pytest.raises(InstallError, match="migration failed"):
            device.install_agent()
        assert device.run("net", {"x": X})["y"][0, 0] == 2


def test_a_failure_on_the_host_ends_an_install_and_a_broken_one_is_not_called_absent(machines):
    def fail(progress):
        if progress.total_bytes:
            raise OSError("the archive cannot be read")

    machine = machines()
    with machine.add() as device:
        with pytest.raises(OSError, match="cannot be read"):
            device.install_agent(on_progress=fail)
        (machine.root / "current").unlink()
        with pytest.raises(InstallError, match="is on the device"):
            device.uninstall_agent()


def test_cron_starts_the_agent_at_boot_and_keeps_the_users_own_entries(machines, old):
    machine = machines()
    table = machine.folder / "crontab"
    table.write_text("# mine\n5 * * * * backup\n")
    machine.script("crontab", f'case "$1" in -l) cat {table};; -) cat > {table};; *) exit 1;; esac')
    with machine.add() as device:
        device.push(old)
        installed = device.install_agent()
        assert (installed.service, installed.survives_reboot) == ("cron", True)
        device.stop_agent()
        (entry,) = (line for line in table.read_text().splitlines() if line.startswith("@reboot "))
        machine.ssh(entry.removeprefix("@reboot "))
        assert deploy_json("status")["devices"][0]["models"][0]["state"] == "serving"
        device.uninstall_agent()
        assert not device.uninstall_agent()
    assert table.read_text() == "# mine\n5 * * * * backup\n"


@pytest.mark.parametrize("may_linger", [True, False])
def test_systemd_is_used_only_where_the_user_may_linger(machines, may_linger):
    machine = machines()
    calls, unit = machine.folder / "calls", machine.home / ".config/systemd/user/edgehaul-agent.service"
    machine.script("loginctl", f'echo "$*" >> {calls}; echo Linger=no; [ $1 = show-user ] || {str(may_linger).lower()}')
    machine.script(
        "systemctl",
        f'echo "$*" >> {calls}\n[ $2 = restart ] || exit 0\nline=$(grep ^ExecStart= "{unit}") || exit 5\n'
        f'exec < /dev/null > /dev/null 2>&1\neval "\\"$HOME${{line#*%h}}" &',
    )
    with machine.add() as device:
        assert (machine.added.installed.service, unit.exists()) == ("systemd" if may_linger else "detached", may_linger)
        if may_linger:
            assert "--user enable edgehaul" in calls.read_text() and "--user restart" in calls.read_text()
        device.uninstall_agent()
    assert ("disable-linger" in calls.read_text()) == may_linger and list(machine.home.iterdir()) == []


@pytest.mark.timeout(600)
def test_a_bundle_installs_with_no_network_and_each_clone_gets_its_own_identity(machines, home, tmp_path, old):
    bundle = tmp_path / "agent.tar.gz"
    deploy("agent", "bundle", "-o", bundle, "--machine", "x86_64", "--python", "3.9")
    with tarfile.open(bundle) as archive:
        assert not [name for name in archive.getnames() if name.endswith(("identity.json", ".key"))]
    machine = machines(python=tools.conda_python("3.9"))
    machine.ssh(
        "tar xzf - && python3 edgehaul-agent/install.py --no-start && rm -r edgehaul-agent", input=bundle.read_bytes()
    )
    assert running_pid(machine.root / "store") is None
    image = shutil.copytree(machine.root / "store", tmp_path / "image")
    (home / "devices/pi.toml").write_text(f'ssh = "pi"\nssh_config = "{machine.ssh_config}"')
    identities = set()
    for _ in range(2):
        with edgehaul.connect("pi") as device:
            identities.add(device.status().agent.device_id)
            assert device.push(old).sent_bytes
            device.stop_agent()
        shutil.rmtree(machine.root / "store")
        shutil.copytree(image, machine.root / "store")
    assert len(identities) == 2


def test_the_example_device_files_are_valid():
    inventory = Inventory(tools.ROOT / "device_configs/examples")
    assert [bool(inventory.get(name).ssh) for name in inventory.names()] == [True] * 5
