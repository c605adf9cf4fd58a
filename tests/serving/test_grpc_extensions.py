"""Triton's shared memory and classification, and clients that are generated from the published files."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire import raw_fields
from support import tools
from support.board import Board
from support.models import X
from support.prometheus import free_address

GENERATED_CLIENT = """
import sys, grpc, health_pb2, health_pb2_grpc, inference_pb2, inference_pb2_grpc
channel = grpc.insecure_channel(sys.argv[1])
x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": [1, 2, 3, 4]}}
request = inference_pb2.ModelInferRequest(model_name="net", inputs=[x])
print(inference_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request).raw_output_contents[0].hex())
print(health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status)
"""


@pytest.fixture
def client(board):
    with triton.InferenceServerClient(board.status().agent.endpoint) as client:
        yield client


@pytest.fixture
def memory():
    """A file of shared memory, with 8 bytes of padding, X, and room for the output."""
    path = Path(f"/dev/shm/edgehaul-test-{secrets.token_hex(6)}")
    path.write_bytes(bytes(8) + X.tobytes() + b"\xff" * 24)
    yield path
    path.unlink()


def infer(client, x=("r", 16), y=("r", 16, 16)):
    given, wanted = triton.InferInput("x", [1, 4], "FP32"), triton.InferRequestedOutput("y")
    given.set_shared_memory(*x) if x else given.set_data_from_numpy(X)
    if y:
        wanted.set_shared_memory(*y)
    return client.infer("net", [given], outputs=[wanted])


def test_tensors_go_through_a_registered_region(board, client, old, memory):
    board.push(old)
    assert "system_shared_memory" in client.get_server_metadata().extensions
    client.register_system_shared_memory("r", f"/{memory.name}", 40, offset=8)
    status = client.get_system_shared_memory_status().regions["r"]
    assert (status.key, status.offset, status.byte_size) == (f"/{memory.name}", 8, 40)
    assert infer(client, y=None).as_numpy("y").tolist() == (2 * X).tolist()
    for x in (("r", 16), None):
        output = infer(client, x).get_output("y")
        assert (output.shape, output.parameters["shared_memory_region"].string_param) == ([1, 4], "r")
    assert memory.read_bytes() == bytes(8) + X.tobytes() + (2 * X).tobytes() + b"\xff" * 8
    client.unregister_system_shared_memory("r")
    with pytest.raises(InferenceServerException, match="no shared memory region is named 'r'"):
        infer(client)
    assert not [file for file in board.agent.open_files() if file.path == str(memory)]


def test_nothing_outside_a_region_is_read_or_written(board, client, old, memory, tmp_path):
    board.push(old)
    (secret := tmp_path / "secret").write_bytes(bytes(64))
    for key, size, offset in (
        (f"/../..{secret}", 8, 0),
        ("/..", 8, 0),
        ("/absent", 8, 0),
        (memory.name, 49, 0),
        (memory.name, 9, 2**64 - 8),
    ):
        with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"):
            client.register_system_shared_memory("r", key, size, offset)
    client.register_system_shared_memory("r", memory.name, 32, offset=8)
    with pytest.raises(InferenceServerException, match="registered already"):
        client.register_system_shared_memory("r", memory.name, 8)
    before = memory.read_bytes()
    for spans in (
        {"x": ("r", 16, 17)},
        {"x": ("r", 16, -8)},
        {"x": ("r", 12)},
        {"y": ("r", 16, 24)},
        {"y": ("r", 8, 16)},
        {"y": ("r", 2**63 - 1, 2**63 - 1)},
    ):
        with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"):
            infer(client, **spans)
    assert memory.read_bytes() == before
    os.truncate(memory, 12)
    for spans in ({"y": None}, {"x": None}):
        with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*shared memory"):
            infer(client, **spans)
    assert memory.stat().st_size == 12 and infer(client, None, None).as_numpy("y").tolist() == (2 * X).tolist()
    memory.unlink()
    memory.symlink_to(secret)
    with pytest.raises(InferenceServerException, match="cannot be opened"):
        client.register_system_shared_memory("link", memory.name, 8)


def test_shared_memory_is_refused_on_a_port_and_through_forward(home, monkeypatch, old, memory):
    address = free_address()
    with Board(home, "board", monkeypatch, f'inference_address = "{address}"') as board, board.forward() as forwarded:
        board.push(old)
        owner = triton.InferenceServerClient(board.status().agent.endpoint)
        owner.register_system_shared_memory("r", memory.name, 40, offset=8)
        for stranger in map(triton.InferenceServerClient, (address, forwarded)):
            assert "system_shared_memory" not in stranger.get_server_metadata().extensions
            for attempt in (
                lambda c: c.register_system_shared_memory("other", memory.name, 8),
                lambda c: c.get_system_shared_memory_status(),
                lambda c: c.unregister_system_shared_memory("r"),
                lambda c: infer(c, y=None),
                lambda c: infer(c, x=None),
            ):
                with pytest.raises(InferenceServerException, match=r"PERMISSION_DENIED.*Unix socket"):
                    attempt(stranger)
            stranger.unregister_system_shared_memory()
        assert list(owner.get_system_shared_memory_status().regions) == ["r"]


@pytest.mark.parametrize(
    ("declared", "scores", "count", "expected"),
    [
        ("float[1, 4]", np.float32([[0.1, np.nan, 0.7, 0.7]]), 9, ["0.700000:2", "0.700000:3", "0.100000:0", "nan:1"]),
        ("float[n, 2]", np.float32([[1, 2], [4, 3]]), 1, [["2.000000:1"], ["4.000000:0"]]),
        ("uint8[3]", np.uint8([0, 200, 5]), 2, ["200:1", "5:2"]),
    ],
)
def test_classification_gives_the_best_classes_of_each_row(board, client, save, declared, scores, count, expected):
    board.push(save(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"))
    x = triton.InferInput("x", scores.shape, "UINT8" if scores.dtype == np.uint8 else "FP32").set_data_from_numpy(
        scores
    )
    best = client.infer("model", [x], outputs=[triton.InferRequestedOutput("y", class_count=count)]).as_numpy("y")
    assert best.astype(str).tolist() == expected


def test_a_client_that_is_generated_from_the_published_files_works(board, old, tmp_path):
    if not (generator := tools.ROOT / ".venv-protoc/bin/python").exists():
        tools.lacking("protoc is not installed; `make test` installs it")
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protoc = [generator, "-m", "grpc_tools.protoc", "-I.", *outputs, "inference.proto", "health.proto"]
    subprocess.run(protoc, cwd=tools.ROOT / "protos", check=True)
    board.push(old)
    command = [sys.executable, "-c", GENERATED_CLIENT, board.status().agent.endpoint]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == [(2 * X).tobytes().hex(), "1"], done.stderr


@given(st.text(), st.lists(st.binary(max_size=300)), st.binary(max_size=12))
def test_raw_contents_are_framed_as_protobuf_frames_them(name, entries, noise):
    whole = pb.ModelInferRequest(model_name=name, raw_input_contents=entries).SerializeToString()
    head = pb.ModelInferRequest(model_name=name).SerializeToString()
    assert raw_fields.append(head, 7, entries) == whole and raw_fields.split(whole, 7) == (head, entries)
    try:
        rest, raw = raw_fields.split(whole + noise, 7)
        message = pb.ModelInferRequest.FromString(rest)
    except DecodeError:
        return
    message.raw_input_contents.extend(map(bytes, raw))
    assert message == pb.ModelInferRequest.FromString(whole + noise)
