"""Expected failures. Each gives the values at fault and, as a hint, the next step."""

from __future__ import annotations


class EdgehaulError(Exception):
    """The base of every expected failure."""

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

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


class DamagedFileError(EdgehaulError):
    """A transferred or stored file does not match its digest."""


class StorageError(EdgehaulError):
    """A disk is full, or a store cannot be read or written."""


class OutOfMemoryError(EdgehaulError):
    """The device has too little memory for the model."""


class BackendError(EdgehaulError):
    """A back end or its runtime is missing or failed."""


class WorkerCrashedError(EdgehaulError):
    """The process that held the model ended."""


class TimedOutError(EdgehaulError):
    """Work passed its deadline and was stopped."""


class NotServingError(EdgehaulError):
    """The model exists but cannot answer now."""


class ConflictError(EdgehaulError):
    """Something else holds the name, the lock or the port."""


class CancelledError(EdgehaulError):
    """The caller went away before the work took effect."""


class VersionMismatchError(EdgehaulError):
    """One side is too old for the other."""


class UnreachableError(EdgehaulError):
    """The device's agent does not answer."""
