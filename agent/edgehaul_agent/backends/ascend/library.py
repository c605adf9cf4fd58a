"""AscendCL, loaded and initialised once for each process, and the ways in which its functions report failure."""

from __future__ import annotations

import atexit
import ctypes
import functools
import logging
from typing import Any

from edgehaul_agent.backends.ascend import diagnosis
from edgehaul_agent.backends.ascend.codes import ALREADY_INITIALISED, translate
from edgehaul_agent.backends.ascend.signatures import OPTIONAL, SIGNATURES
from edgehaul_core.ascend.toolkit import Toolkit, find_toolkit
from edgehaul_core.errors import BackendError, EdgehaulError

log = logging.getLogger(__name__)

_MAX_MESSAGE_CHARACTERS = 1000


def open_runtime() -> Acl:
    """Older releases allow one aclInit and nothing after aclFinalize, so the runtime lasts as long as the process."""
    toolkit = find_toolkit()
    if toolkit is None or not toolkit.libraries():
        raise diagnosis.no_runtime(toolkit)
    diagnosis.require_permission()
    return _initialised(toolkit)


@functools.cache
def _initialised(toolkit: Toolkit) -> Acl:
    acl = Acl(toolkit)
    code = acl.raw("aclInit", None)
    if code == ALREADY_INITIALISED:
        # Another library in this process came first, and finalising is up to it.
        acl.recent_message()
    elif code:
        raise diagnosis.explain(acl.error("aclInit", code))
    else:
        atexit.register(acl.finalise)
    return acl


class Acl:
    """Calls the functions of `SIGNATURES` by name, whichever of the toolkit's libraries has them."""

    def __init__(self, toolkit: Toolkit) -> None:
        self.toolkit = toolkit
        try:
            libraries = [ctypes.CDLL(str(path)) for path in toolkit.libraries()]
        except OSError as error:
            raise diagnosis.unloadable(toolkit, error) from error
        self._functions: dict[str, Any] = {}
        for library in libraries:
            self.bind(library)
        for name in SIGNATURES:
            if not self.has(name) and name not in OPTIONAL:
                raise BackendError(
                    f"the AscendCL in {toolkit.root} has no function {name}",
                    hint="Install a newer CANN, with all of its runtime's libraries.",
                )

    def bind(self, library: ctypes.CDLL) -> None:
        """Take from `library` the functions that no earlier one had."""
        for name, (result, *arguments) in SIGNATURES.items():
            if not self.has(name) and hasattr(library, name):
                function = self._functions[name] = getattr(library, name)
                function.restype, function.argtypes = result, arguments

    def has(self, name: str) -> bool:
        return name in self._functions

    def raw(self, name: str, *arguments: Any) -> Any:
        """The result, unchecked."""
        return self._functions[name](*arguments)

    def call(self, name: str, *arguments: Any) -> None:
        """For a function that returns a status."""
        if code := self.raw(name, *arguments):
            raise self.error(name, code)

    def fetch(self, name: str, *arguments: Any) -> Any:
        """For a function that returns a status and fills in its last argument, which is made and returned here."""
        result = SIGNATURES[name][-1]._type_()
        self.call(name, *arguments, result)
        return result

    def get(self, name: str, *arguments: Any) -> Any:
        """For a function that returns a pointer or a size, and nothing when it fails."""
        if result := self.raw(name, *arguments):
            return result
        raise self.error(name)

    def release(self, name: str, *arguments: Any) -> None:
        """For clearing up, where a failure must neither stop the rest nor hide the error that led here."""
        if code := self.raw(name, *arguments):
            log.warning("%s", self.error(name, code).message)

    def error(self, name: str, code: int | None = None) -> EdgehaulError:
        """Must directly follow the failure, on its thread: the next call may drop the runtime's message."""
        return translate(name, code, self.recent_message())

    def recent_message(self) -> str:
        text = self.has("aclGetRecentErrMsg") and self.raw("aclGetRecentErrMsg")
        return " ".join((text or b"").decode(errors="replace").split())[:_MAX_MESSAGE_CHARACTERS]

    def finalise(self) -> None:
        atexit.unregister(self.finalise)
        self.release("aclFinalize")
