"""The one table between Edgehaul's errors and gRPC statuses, and the HTTP status of each."""

from __future__ import annotations

import json
from http import HTTPStatus
from typing import Any

import grpc

from edgehaul_core import errors
from edgehaul_core.errors import EdgehaulError, error_from_data, error_to_data, kind_of

METADATA_KEY = "edgehaul-error-bin"
# gRPC drops an answer whose metadata passes 8 kB, and escaping can triple the message's bytes.
_MAX_TEXT_BYTES = 1200

_Code = grpc.StatusCode
_CODES: dict[type[EdgehaulError], grpc.StatusCode] = {
    errors.UsageError: _Code.INVALID_ARGUMENT,
    errors.InvalidInputError: _Code.INVALID_ARGUMENT,
    errors.CorruptModelError: _Code.INVALID_ARGUMENT,
    errors.NotFoundError: _Code.NOT_FOUND,
    errors.ConfigError: _Code.FAILED_PRECONDITION,
    errors.UnsupportedModelError: _Code.FAILED_PRECONDITION,
    errors.CheckFailedError: _Code.FAILED_PRECONDITION,
    errors.VersionMismatchError: _Code.FAILED_PRECONDITION,
    errors.AccessDeniedError: _Code.PERMISSION_DENIED,
    errors.SignatureError: _Code.FAILED_PRECONDITION,
    errors.DamagedFileError: _Code.DATA_LOSS,
    errors.StorageError: _Code.RESOURCE_EXHAUSTED,
    errors.OutOfMemoryError: _Code.RESOURCE_EXHAUSTED,
    errors.BusyError: _Code.RESOURCE_EXHAUSTED,
    errors.TimedOutError: _Code.DEADLINE_EXCEEDED,
    errors.NotServingError: _Code.UNAVAILABLE,
    errors.ConflictError: _Code.ABORTED,
    errors.CancelledError: _Code.CANCELLED,
    errors.BackendError: _Code.INTERNAL,
    errors.WorkerCrashedError: _Code.INTERNAL,
}
_HTTP_STATUSES = {
    _Code.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
    _Code.FAILED_PRECONDITION: HTTPStatus.BAD_REQUEST,
    _Code.CANCELLED: HTTPStatus.BAD_REQUEST,
    _Code.NOT_FOUND: HTTPStatus.NOT_FOUND,
    _Code.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    _Code.RESOURCE_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    _Code.DEADLINE_EXCEEDED: HTTPStatus.GATEWAY_TIMEOUT,
    _Code.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
}


def http_status_of(error: EdgehaulError) -> HTTPStatus:
    if isinstance(error, errors.OutOfMemoryError):
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    if isinstance(error, errors.UnreachableError):
        return HTTPStatus.BAD_GATEWAY
    return _HTTP_STATUSES.get(_CODES.get(kind_of(error), _Code.INTERNAL), HTTPStatus.INTERNAL_SERVER_ERROR)


def to_status(error: EdgehaulError) -> tuple[grpc.StatusCode, str, bytes]:
    """The code and text that any client understands, and the metadata from which ours rebuilds the error."""
    short = errors.reworded(error, _cut(error.message), _cut(error.hint))
    metadata = json.dumps(error_to_data(short), ensure_ascii=False).encode()
    return _CODES.get(kind_of(error), _Code.INTERNAL), _cut(str(short)), metadata


def from_status(call: Any) -> EdgehaulError:
    """The error for a failed call. A status with no metadata comes from gRPC itself."""
    for key, value in call.trailing_metadata() or ():
        if key == METADATA_KEY:
            return error_from_data(json.loads(value))
    code, details = call.code(), call.details()
    if code is _Code.UNIMPLEMENTED:
        return errors.VersionMismatchError(
            "the agent does not offer this call", hint="Upgrade it with `deploy agent install`."
        )
    if code is _Code.DEADLINE_EXCEEDED:
        return errors.UnreachableError("the agent did not answer in time")
    if code in (_Code.UNAVAILABLE, _Code.CANCELLED):
        # gRPC wraps the cause in its own account of addresses and attempts.
        cause = (details or "").rpartition(": ")[2]
        return errors.UnreachableError(f"the connection to the agent failed ({cause})")
    return EdgehaulError(f"the call failed with {code.name}: {details}")


def _cut(text: str) -> str:
    data = text.encode(errors="replace")
    return data[:_MAX_TEXT_BYTES].decode(errors="ignore") + ("..." if len(data) > _MAX_TEXT_BYTES else "")
