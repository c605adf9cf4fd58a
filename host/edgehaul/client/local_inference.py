"""Inference on an agent of this machine, through shared memory."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from edgehaul.client.agent import AgentClient, Outputs
from edgehaul_core.errors import UnreachableError, error_from_data
from edgehaul_core.tensors import Tensors

if TYPE_CHECKING:
    import edgehaul_client


class LocalInference:
    """It connects on first use, because `edgehaul_client` imports NumPy, and managing a device does not need that."""

    def __init__(self, agent: AgentClient, endpoint: str) -> None:
        self._agent, self._endpoint = agent, endpoint
        self._lock = threading.Lock()
        self._client: edgehaul_client.Client | None = None

    def infer(self, name: str, inputs: Tensors) -> Outputs:
        import edgehaul_client

        try:
            if not (client := self._client or self._connect()):
                return self._agent.infer(name, inputs)
            received = client.run(name, inputs)
        except (edgehaul_client.UnreachableError, edgehaul_client.CancelledError) as error:
            self._agent.broken = True
            raise UnreachableError(f"the connection to the agent failed ({error.message})") from None
        except edgehaul_client.Error as error:
            raise error_from_data(vars(error)) from None
        outputs = Outputs(received)
        vars(outputs).update(vars(received))
        return outputs

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()

    def _connect(self) -> edgehaul_client.Client | None:
        """None if the agent has no socket for the client, as one that was started before an upgrade of this host."""
        import edgehaul_client

        with self._lock:
            if self._client is None and Path(edgehaul_client.client_socket_of(self._endpoint)).exists():
                self._client = edgehaul_client.connect(self._endpoint, reconnect_s=0)
            return self._client
