"""The `litert` back end: `.tflite` models in LiteRT's interpreter, on the processor."""

from __future__ import annotations

import os

from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.threads import claim_cores
from edgehaul_core.formats import TfliteHeader
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.runtimes.litert_session import RUNTIME, LiteRtSession
from edgehaul_core.tensors import Array, Tensors

OPENS_NO_DRIVER = True


def probe(settings: DeviceSettings) -> Capabilities:
    return Capabilities("litert", ("tflite",), RUNTIME, run_options=("threads", "concurrency"))


def set_device(settings: DeviceSettings) -> LiteRtDevice:
    return LiteRtDevice()


class LiteRtDevice:
    def load(self, files: LoadInputs, options: RunOptions) -> LiteRtModel:
        assert isinstance(files.header, TfliteHeader)
        # Left alone, LiteRT would use one thread. An interpreter is not thread-safe, so copies share the cores.
        copies = 1 if files.header.keeps_state() else options.concurrency or 1
        threads = claim_cores(options) or max(len(os.sched_getaffinity(0)) // copies, 1)
        provider = f"{RUNTIME} on the CPU, {threads} thread{'s' * (threads > 1)}"
        return LiteRtModel(LiteRtSession(files.path, files.header, threads=threads), provider, _note(files.header))

    def reset(self) -> None:
        """A processor keeps no state beyond the session."""


class LiteRtModel:
    def __init__(self, session: LiteRtSession, provider: str, note: str) -> None:
        self._session = session
        self._provider = provider
        self._note = note

    def describe(self) -> Signature:
        session = self._session
        return Signature(
            session.inputs,
            session.outputs,
            self._provider,
            self._note,
            other_inputs=session.other_inputs,
            padded=session.padded,
        )

    def run(self, inputs: Tensors) -> dict[str, Array]:
        return self._session.run(inputs)

    def unload(self) -> None:
        del self._session


def _note(header: TfliteHeader) -> str:
    others = ", ".join(name for name in header.signatures if name != header.signature)
    return f"it serves the signature {header.signature}; the file also has {others}" if others else ""
