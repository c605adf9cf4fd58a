"""A gRPC inference request under fuzzing, from its bytes to its tensors."""

import numpy as np

from edgehaul_core.inference import InferRequest
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.infer_messages import decode_tensors, encode_request, split_request
from support.models import X


def read(content, folder):
    head, raw = split_request(content)
    decode_tensors(head.inputs, raw, {})


def seeds(folder):
    typed = {"name": "x", "datatype": "INT8", "shape": [2], "contents": {"int_contents": [1, 2]}}
    return [
        encode_request(InferRequest("net", "1", {"x": X, "s": np.array(["a", ""], object)}, {"y": 2})),
        pb.ModelInferRequest(inputs=[typed]).SerializeToString(),
    ]
