"""Synthetic `.rknn` files. They have the container and the descriptions of real ones, and no program for an NPU."""

import json
import struct

import flatbuffers

from edgehaul_core.tensors import TensorSpec

X, Y = TensorSpec("x", "float32", (1, 4)), TensorSpec("y", "float32", (1, 4))


def rknn_bytes(inputs=(X,), outputs=(Y,), *, soc="rk3588", toolkit="2.5.0", int8=False, version=6, **body):
    """`body` may hold `custom`, the custom string; `dynamic`; and `stated`, further facts of every tensor."""
    tensors, links, facts = [], [], {}
    for side, specs in (("input", inputs), ("output", outputs)):
        for index, spec in enumerate(specs):
            kind = "int8" if spec.dtype == "bool" or (int8 and spec.dtype == "float32") else ""
            links.append({"left": side, "left_tensor_id": index, "right_tensor_id": len(tensors)})
            size = list(spec.shape) or [1]
            tensors.append({"dtype": {"vx_type": kind}, "size": size, "tensor_id": len(tensors), "url": spec.name})
            own = {"shape": list(spec.shape), "layout": "nchw", "dtype": spec.dtype}
            facts[spec.name] = own | body.get("stated", {})
    summary = {
        "graph": links,
        "input_num": len(inputs),
        "norm_tensor": tensors,
        "ori_network_platform": "ONNX",
        "target_platform": [soc],
        "version": toolkit,
    }
    shapes = {spec.name: [list(spec.shape)] for spec in inputs} if body.get("dynamic") else {}
    buffer = _flatbuffer({3: repr({"attrs": facts, "dynamic_shapes": shapes}), 11: body.get("custom") or ""})
    text = json.dumps(summary, separators=(",", ":")).encode()
    return struct.pack("<8sQQ40x", b"RKNN", version, len(buffer)) + buffer + struct.pack("<Q", len(text)) + text


def write_rknn(path, *arguments, **options):
    path.write_bytes(rknn_bytes(*arguments, **options))
    return path


def _flatbuffer(texts):
    builder = flatbuffers.Builder()
    offsets = {slot: builder.CreateString(text) for slot, text in texts.items()}
    builder.StartObject(max(texts) + 1)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.Finish(builder.EndObject(), b"RKNN")
    return bytes(builder.Output())
