"""The servers that the `serving` part compares, each installed on first use and started on loopback."""

from __future__ import annotations

import json
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from uv import find_uv_bin

from peers.rounds import cache_folder

TRITON, MLSERVER, TVM = "nvidia-pytriton==0.7.0", "mlserver==1.7.1", "apache-tvm==0.27.0.post1"
PERF_ANALYZER = "perf-analyzer==2.60.0"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_INSTALL_TIMEOUT_S = 1800
_START_TIMEOUT_S = 120

_TRITON_CONFIG = """backend: "python" max_batch_size: 0 instance_group [{{kind: KIND_CPU}}]
input [{{name: "x" data_type: TYPE_FP32 dims: {}}}] output [{{name: "y" data_type: TYPE_FP32 dims: {}}}]"""
# Triton's interpreter ignores PYTHONPATH.
_TRITON_MODEL = """import sys
sys.path.insert(0, {packages!r})
import onnxruntime, triton_python_backend_utils as utils

class TritonPythonModel:
    def initialize(self, arguments):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession({path!r}, options)

    def execute(self, requests):
        inputs = [utils.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [utils.InferenceResponse([utils.Tensor("y", self.session.run(None, {{"x": x}})[0])]) for x in inputs]
"""
_MLSERVER_MODEL = """import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Model(MLModel):
    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        return True

    async def predict(self, request):
        (y,) = self.session.run(None, {"x": NumpyCodec.decode_input(request.inputs[0])})
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])
"""


@dataclass(frozen=True)
class Model:
    """An ONNX file with one float32 input `x` and one output `y`."""

    path: Path
    input_shape: list[int]
    output_shape: list[int]

    @property
    def name(self) -> str:
        return self.path.stem


@dataclass(frozen=True)
class Server:
    """`address` speaks gRPC. Only Edgehaul has a `socket`."""

    address: str
    process: psutil.Process
    http_address: str = ""
    socket: str = ""

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def triton(folder: Path, models: Mapping[str, Model]) -> Iterator[Server]:
    """The wheel holds Triton's Python back end alone, which like Edgehaul keeps each model in a process of its own."""
    packages = _environment(TRITON, "onnxruntime") / f"lib/python{_PYTHON}/site-packages"
    root, port = packages / "pytriton/tritonserver", free_port()
    if not (root / "backends/python/triton_python_backend_stub").exists():
        shutil.copy(root / f"python_backend_stubs/{_PYTHON}/triton_python_backend_stub", root / "backends/python")
    for name, model in models.items():
        _write(folder / name / "config.pbtxt", _TRITON_CONFIG.format(model.input_shape, model.output_shape))
        _write(folder / name / "1/model.py", _TRITON_MODEL.format(packages=str(packages), path=str(model.path)))
    command = [root / "bin/tritonserver", f"--model-repository={folder}", f"--backend-directory={root / 'backends'}"]
    options = ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-metrics=false"]
    options += ["--http-address=127.0.0.1", f"--http-port={(http_port := free_port())}"]
    libraries = f"{sys.base_prefix}/lib:{packages / 'nvidia_pytriton.libs'}"
    with _running([*command, *options], folder, port, PYTHONHOME=sys.base_prefix, LD_LIBRARY_PATH=libraries) as server:
        yield replace(server, http_address=f"127.0.0.1:{http_port}")


@contextmanager
def mlserver(folder: Path, models: Mapping[str, Model]) -> Iterator[Server]:
    # With a later uvloop, MLServer's workers die as they start.
    program, port = _environment(MLSERVER, "onnxruntime", "uvloop<0.22") / "bin/mlserver", free_port()
    settings = {"debug": False, "host": "127.0.0.1", "metrics_endpoint": None, "parallel_workers": 1}
    _write(folder / "settings.json", json.dumps({**settings, "grpc_port": port, "http_port": free_port()}))
    _write(folder / "onnx_model.py", _MLSERVER_MODEL)
    for name, model in models.items():
        described = {"name": name, "implementation": "onnx_model.Model", "parameters": {"uri": str(model.path)}}
        _write(folder / name / "model-settings.json", json.dumps(described))
    with _running([program, "start", folder], folder, port, PYTHONPATH=str(folder)) as server:
        yield server


@contextmanager
def tvm_rpc(folder: Path) -> Iterator[Server]:
    python, port = _environment(TVM, "numpy", "cloudpickle", "tornado", "psutil") / "bin/python", free_port()
    folder.mkdir()
    options = ["--host=127.0.0.1", f"--port={port}", f"--port-end={port + 1}"]
    with _running([python, "-m", "tvm.exec.rpc_server", *options], folder, port) as server:
        yield server


def perf_analyzer() -> list[str]:
    """The command. NVIDIA's wheel needs glibc 2.38, so an older system runs it on conda-forge's C library."""
    folder, machine = cache_folder(PERF_ANALYZER.replace("==", "-")), platform.machine()
    program = folder / "wheel/perf_analyzer/bin/perf_analyzer"
    if not program.exists():
        wheel = ["--no-deps", f"--python-platform={machine}-manylinux_2_38", PERF_ANALYZER]
        _install(find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "-t", folder / "wheel", *wheel)
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 38):
        return [str(program)]
    system = folder / "system"
    libraries = system / f"{machine}-conda-linux-gnu/sysroot/lib64"
    if not libraries.exists():
        sysroot = f"sysroot_linux-{'64' if machine == 'x86_64' else machine}=2.39"
        _install("micromamba", "create", "-yq", "-p", system, "-c", "conda-forge", sysroot, "libstdcxx", "libzlib")
    path = f"{libraries}:{system / 'lib'}:/usr/lib/{machine}-linux-gnu"
    return [str(next(libraries.glob("ld-linux-*"))), "--library-path", path, str(program)]


def _environment(peer: str, *others: str) -> Path:
    folder = cache_folder(f"{peer.replace('==', '-')}-python{_PYTHON}")
    if not (folder / "ready").exists():
        _install(find_uv_bin(), "venv", "-q", "--clear", "--python", sys.executable, folder)
        _install(find_uv_bin(), "pip", "install", "-q", "--compile-bytecode", "--python", folder, peer, *others)
        (folder / "ready").touch()
    return folder


def _install(*command: str | Path) -> None:
    subprocess.run(command, check=True, timeout=_INSTALL_TIMEOUT_S)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@contextmanager
def _running(command: Sequence[str | Path], folder: Path, port: int, **variables: str) -> Iterator[Server]:
    log, environment = folder.with_suffix(".log"), {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not _is_open(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{folder.name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield Server(f"127.0.0.1:{port}", psutil.Process(process.pid))
    finally:
        # Triton removes its shared memory only when it is asked to end.
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
