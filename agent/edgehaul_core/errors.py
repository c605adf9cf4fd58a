"""Expected failures. Each gives the values at fault and, as a hint, the next step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Optional


class EdgehaulError(Exception):
    """The base of every expected failure."""

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self._model: Optional[str] = None

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')}. {self.hint}" if self.hint else self.message


class UsageError(EdgehaulError):
    """The arguments are malformed or contradict each other."""


class ConfigError(EdgehaulError):
    """A device file or the environment is wrong."""


class NotFoundError(EdgehaulError):
    """No such file, device, model or version."""


class CorruptModelError(EdgehaulError):
    """The file is not a whole, well-formed model."""


class UnsupportedModelError(EdgehaulError):
    """The model is well formed, but this device or tool cannot take it."""


class InvalidInputError(EdgehaulError):
    """Tensors or samples do not fit the model."""


class CompileError(EdgehaulError):
    """The compiler could not produce a model that matches its source."""


class CheckFailedError(EdgehaulError):
    """A release was not shown to give the right answers on the device."""


class GateFailedError(EdgehaulError):
    """A rollout stopped, as its release was too slow or failed under traffic."""


class DamagedFileError(EdgehaulError):
    """A transferred or stored file does not match its digest."""


class StorageError(EdgehaulError):
    """A disk is full, or a store cannot be read or written."""


class OutOfMemoryError(EdgehaulError):
    """The device has too little memory for the model."""


class BackendError(EdgehaulError):
    """A back end or its runtime is missing or failed."""


class DriverError(BackendError):
    """An accelerator's driver is missing or failed, or does not find the accelerator."""


class DriverAccessError(BackendError):
    """The agent's user may not open the accelerator."""


class WorkerCrashedError(EdgehaulError):
    """The process that held the model ended."""


class TimedOutError(EdgehaulError):
    """Work passed its deadline and was stopped."""


class NotServingError(EdgehaulError):
    """The model exists but cannot answer now."""


class BusyError(EdgehaulError):
    """The agent has as many calls open as it takes."""


class ConflictError(EdgehaulError):
    """Something else holds the name, the lock or the port."""


class CancelledError(EdgehaulError):
    """The caller went away before the work took effect."""


class VersionMismatchError(EdgehaulError):
    """One side is too old for the other."""


class AccessDeniedError(EdgehaulError):
    """One side does not accept who the other is."""


class SignatureError(EdgehaulError):
    """A published release is unsigned, signed by a key that is not trusted, or changed since."""


class InstallError(EdgehaulError):
    """The agent or a toolchain could not be installed or removed."""


class UnreachableError(EdgehaulError):
    """The device's agent, or a server, does not answer."""


KINDS = {kind.__name__: kind for kind in (*EdgehaulError.__subclasses__(), *BackendError.__subclasses__())}


def as_expected(error: Exception) -> EdgehaulError:
    """For the few places that catch everything: any failure as one that a user can be shown."""
    if isinstance(error, EdgehaulError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return EdgehaulError(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    return EdgehaulError(f"unexpected {type(error).__name__}: {error}", hint="This is a fault in Edgehaul.")


@contextmanager
def blaming(model: str) -> Iterator[None]:
    """Mark a failure of the block as that of `model`, one of several that switch together, unless it has a mark."""
    try:
        yield
    except EdgehaulError as error:
        error._model = error._model or model
        raise


def blamed(error: EdgehaulError) -> Optional[str]:
    return error._model


def reworded(error: EdgehaulError, message: str, hint: str) -> EdgehaulError:
    """An error of the same kind, which blames the same model."""
    return error_from_data({**error_to_data(error), "message": message, "hint": hint})


def kind_of(error: EdgehaulError) -> type[EdgehaulError]:
    """A module's own subclass is not public, so it goes by its public base."""
    return next((kind for kind in type(error).__mro__ if kind in KINDS.values()), EdgehaulError)


def error_to_data(error: EdgehaulError) -> dict[str, str]:
    """The form in which an error crosses from one process to another."""
    data = {"kind": kind_of(error).__name__, "message": error.message, "hint": error.hint}
    return {**data, "model": error._model} if error._model else data


def error_from_data(data: dict[str, str]) -> EdgehaulError:
    """A kind that this release does not know becomes the base class."""
    error = KINDS.get(data["kind"], EdgehaulError)(data["message"], hint=data["hint"])
    error._model = data.get("model")
    return error
