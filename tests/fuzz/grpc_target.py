"""A gRPC inference request under fuzzing, from its bytes to its tensors."""

import numpy as np
from google.protobuf.message import DecodeError

from edgehaul_core.errors import UsageError
from edgehaul_core.inference import InferRequest
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.inference import decode_tensors, encode_request, parse
from support.models import X


def read(content, folder):
    try:
        message, raw = parse(pb.ModelInferRequest, content)
    except DecodeError as error:
        raise UsageError(str(error)) from error
    decode_tensors(message.inputs, raw)


def seeds(folder):
    typed = {"name": "x", "datatype": "INT8", "shape": [2], "contents": {"int_contents": [1, 2]}}
    return [
        encode_request(InferRequest("net", "1", {"x": X, "s": np.array(["a", ""], object)}, {"y": 2})),
        pb.ModelInferRequest(inputs=[typed]).SerializeToString(),
    ]
