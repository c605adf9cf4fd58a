"""A request on a worker's channel under fuzzing. An input is the layout of its tensors."""

import json
import os
import socket
from contextlib import closing

from edgehaul_agent.backends.protocol import Signature
from edgehaul_agent.worker.channels import WorkerChannel
from edgehaul_agent.worker.control import ChannelGrant
from edgehaul_agent.worker.shared_memory import shared_memory
from edgehaul_agent.worker.validation import InputRules
from edgehaul_client import MAX_MESSAGE_BYTES, SENT_NS
from edgehaul_core.tensors import TensorSpec

TEXTS = b'["a", "b"]'
RULES = InputRules(Signature((TensorSpec("s", "str", None), TensorSpec("x", "float32", None)), (), ""), None)


def receive(content, folder):
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    os.pwrite(memory := shared_memory(), TEXTS, 0)
    with ours, closing(WorkerChannel(ChannelGrant(1, None, False), theirs.detach(), memory, RULES)) as channel:
        ours.send(SENT_NS.pack(0) + content[:MAX_MESSAGE_BYTES])
        assert channel.receive(memoryview(bytearray(MAX_MESSAGE_BYTES)))
        assert channel.write(channel.inputs())


def seeds(folder):
    layouts = (
        [["s", "str", [2], len(TEXTS)], ["x", "float32", shape, size]] for shape, size in (([1, 4], 16), ([], 4))
    )
    return [json.dumps(layout).encode() for layout in layouts]
