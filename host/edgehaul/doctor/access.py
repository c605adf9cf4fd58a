"""The checks up to the agent. Each transport is tried separately, because falling back would hide a fault."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack, nullcontext

from edgehaul.client.agent import HELLO_TIMEOUT_S
from edgehaul.client.connection import DIRECT, SSH, TRY_DIRECT_S, AgentConnection, Connector
from edgehaul.doctor.findings import Finding, Verdict
from edgehaul_core.errors import AccessDeniedError, EdgehaulError, UnreachableError, VersionMismatchError


class DoctorAccess:
    """`link` is any connection that works. It stays open until `resources` is closed."""

    def __init__(self, connector: Connector, resources: ExitStack) -> None:
        self.link: AgentConnection | None = None
        self._connector = connector
        self._resources = resources
        self._errors: dict[str, EdgehaulError] = {}
        self._passed: list[Finding] = []
        self._usable = False
        if connector.config.is_local:
            self._locally()
        else:
            # SSH goes first, because it starts an agent that is not running.
            self._over_ssh()
            self._directly()

    @property
    def unreachable(self) -> bool:
        return self.link is None and all(isinstance(error, UnreachableError) for error in self._errors.values())

    def findings(self) -> list[Finding]:
        """Return the findings. A fault is only a warning if commands can use another transport."""
        verdict = Verdict.WARNING if self._usable else Verdict.BROKEN
        found = [*self._passed, *(Finding.of(step, error, verdict) for step, error in self._errors.items())]
        if self.link and "agent" not in self._errors:
            info = self.link.client.greeting
            found.append(Finding("agent", Verdict.OK, f"process {info.pid} answers on {info.hostname}"))
        return found

    def _locally(self) -> None:
        for step in ("ssh", "port", "certificate"):
            self._passed.append(Finding(step, Verdict.SKIPPED, "the agent runs on this machine"))
        try:
            self._use(nullcontext(self._connector.link()))
        except EdgehaulError as error:
            self._fail("agent", error)

    def _over_ssh(self) -> None:
        config, step = self._connector.config, "ssh"
        if config.ssh is None:
            self._passed.append(Finding(step, Verdict.SKIPPED, "the device's file has no `ssh` key"))
            return
        try:
            self._connector.ssh()
            self._passed.append(Finding(step, Verdict.OK, f"logged in to {config.ssh}"))
            step = "agent"
            self._use(self._connector.over_ssh(), by_commands=config.transport != DIRECT)
        except EdgehaulError as error:
            self._fail(step, error)

    def _directly(self) -> None:
        config = self._connector.config
        if not config.address or config.transport == SSH:
            for step in ("port", "certificate"):
                self._passed.append(Finding(step, Verdict.SKIPPED, "all traffic goes over SSH"))
            return
        port = Finding("port", Verdict.OK, f"{config.direct_address} answers")
        try:
            self._use(self._connector.directly(config, TRY_DIRECT_S if self._usable else HELLO_TIMEOUT_S, explain=True))
            self._passed += [port, Finding("certificate", Verdict.OK, "the host and the device trust each other")]
        except AccessDeniedError as error:
            self._passed.append(port)
            self._fail("certificate", error)
        except UnreachableError as error:
            hint = "Check the `address` key and any firewall; `deploy access renew` opens the port again."
            self._fail("port", UnreachableError(error.message, hint=hint) if self.link else error)
        except EdgehaulError as error:
            self._fail("port", error)

    def _use(self, opening: AbstractContextManager[AgentConnection], *, by_commands: bool = True) -> None:
        self.link = self._resources.enter_context(opening)
        self._usable |= by_commands

    def _fail(self, step: str, error: EdgehaulError) -> None:
        self._errors["versions" if isinstance(error, VersionMismatchError) else step] = error
