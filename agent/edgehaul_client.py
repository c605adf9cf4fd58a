"""Calls the models that an Edgehaul agent serves on this machine, through shared memory.

    import edgehaul_client

    with edgehaul_client.connect() as agent:
        outputs = agent.run("det", {"x": frame})

This file needs only NumPy and Python 3.8 or later, on Linux, and works wherever it is copied to. The agent gives the
client a channel to the model's worker: a socket and a block of memory. Requests then bypass the agent.
`connect`, `Client`, `Outputs`, `Predictions` and the errors are public. The agent and its workers import the rest.
"""

from __future__ import annotations

import array
import glob
import hashlib
import json
import math
import mmap
import os
import re
import select
import socket
import struct
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Array = NDArray[Any]
    KeepGoing = Optional[Callable[[], bool]]
    Opener = Callable[[List[int], KeepGoing], "Channel"]

__all__ = [
    "AccessDeniedError",
    "BusyError",
    "CancelledError",
    "Client",
    "Error",
    "InvalidInputError",
    "NotFoundError",
    "NotServingError",
    "Outputs",
    "Prediction",
    "Predictions",
    "TimedOutError",
    "UnreachableError",
    "WorkerCrashedError",
    "connect",
]

PROTOCOL = 1
MAX_MESSAGE_BYTES = 128 * 1024
"""A message holds the names, types and shapes of a request's tensors, and never their data."""
MAX_TENSOR_BYTES = 2**31 - 2**20
MAX_RANK = 32
STRING = "str"
SENT_NS = struct.Struct("<q")
"""Starts a request: when it was sent, by the monotonic clock. The layout of its tensors follows."""
OK, FAILED = b"\0", b"\1"
"""Start a response. The layout of the outputs follows, or the error as JSON."""
PICTURE, TOP, BGR = "edgehaul.picture", "edgehaul.top", "edgehaul.bgr"
"""The names of a request's tensors, when it asks for predictions."""

_ITEM_BYTES = {
    name: np.dtype(name).itemsize
    for name in "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
}
_ALIGNMENT = 64
_POLL_MS = 50
_AGENT_SILENCE_S = 30.0
_MAX_LOSSES = 100
_MAX_IDLE_CHANNELS = 64
_WARM_CHANNELS = 8


class Error(Exception):
    """The base of every failure. `kind` is the name of the error in Edgehaul, and `hint` suggests what to do."""

    def __init__(self, message: str, hint: str = "", kind: str = "") -> None:
        super().__init__(message)
        self.message, self.hint, self.kind = message, hint, kind or type(self).__name__

    def __str__(self) -> str:
        return f"{self.message.rstrip('.')}. {self.hint}" if self.hint else self.message


class InvalidInputError(Error):
    """The tensors do not fit the model."""


class NotFoundError(Error):
    """The device has no such model."""


class NotServingError(Error):
    """The model is unloaded, or cannot be loaded."""


class BusyError(Error):
    """The model has as many requests open as it takes."""


class TimedOutError(Error):
    """The request passed the caller's time-out, or the release's."""


class WorkerCrashedError(Error):
    """The model's process ended while it computed this request."""


class UnreachableError(Error):
    """The agent is not running, or does not respond."""


class AccessDeniedError(Error):
    """This user may not open the agent's socket."""


class CancelledError(Error):
    """The client was closed."""


def _error_from(data: Mapping[str, str]) -> Error:
    kinds = {kind.__name__: kind for kind in Error.__subclasses__()}
    return kinds.get(data["kind"], Error)(data["message"], data["hint"], data["kind"])


class Outputs(Dict[str, Any]):
    """A model's outputs by name, with the `version` that gave them. `note` qualifies a `simulated` response."""

    version: int
    simulated: bool
    note: str


class Prediction(Dict[str, Any]):
    """`index`, `label` and `score`, and a detector's `box`: left, top, right, bottom. Each is also an attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Predictions(List[Prediction]):
    """The predictions for one picture, best first, with the attributes of `Outputs`."""

    version: int
    simulated: bool
    note: str


def picture_request(picture: Any, top: Optional[int], bgr: bool) -> Dict[str, Array]:
    """The tensors that ask for the predictions for a path, encoded bytes or a frame."""
    try:
        if isinstance(picture, (str, os.PathLike)):
            picture = np.fromfile(picture, np.uint8)
        elif isinstance(picture, (bytes, bytearray)):
            picture = np.frombuffer(picture, np.uint8)
        elif hasattr(picture, "getbands"):
            picture = picture.convert("RGB")  # As an array, a Pillow image with a palette would hold its indices.
        request = {PICTURE: np.asarray(picture)}
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else InvalidInputError
        raise kind(f"{picture} cannot be read: {error.strerror or error}") from error
    except ValueError as error:
        raise InvalidInputError("the picture is no path, encoded bytes or regular array") from error
    return {**request, **({} if top is None else {TOP: np.asarray(top)}), **({BGR: np.asarray(True)} if bgr else {})}


def predictions_in(outputs: Any) -> Predictions:
    """`outputs` is the response to a `picture_request`, with the attributes of `Outputs`."""
    columns = [array.tolist() for array in outputs.values()]
    predictions = Predictions(Prediction(zip(outputs, row)) for row in zip(*columns))
    vars(predictions).update(vars(outputs))
    return predictions


class Slot(NamedTuple):
    """Where one tensor lies in a block. Strings lie there as a JSON list."""

    name: str
    dtype: str
    shape: Tuple[int, ...]
    size_bytes: int
    offset: int


def place(entries: Sequence[Any], start: int) -> Tuple[List[Slot], int]:
    """Lay out `[name, dtype, shape, size_bytes]` entries from `start`. Returns the slots, and where they end."""
    slots, offset = [], start
    for name, dtype, shape, size_bytes in entries:
        whole = all(type(size) is int and size >= 0 for size in (*shape, size_bytes))
        if not (whole and isinstance(name, str) and len(shape) <= MAX_RANK):
            raise ValueError("a tensor's name or shape is malformed")
        if dtype != STRING and size_bytes != math.prod(shape) * _ITEM_BYTES[dtype]:
            raise ValueError("a tensor's size does not match its shape")
        slots.append(Slot(name, dtype, tuple(shape), size_bytes, offset))
        offset += size_bytes + -size_bytes % _ALIGNMENT
    if offset - start > MAX_TENSOR_BYTES:
        raise InvalidInputError("the tensors pass the 2 GiB that one request or response holds", "Send less at once.")
    return slots, offset


class Block:
    """The memory that a client shares with a worker: the inputs, and after them the outputs. It owns `descriptor`.

    The agent has sealed it against shrinking, so neither side can lose pages that it has mapped.
    """

    def __init__(self, descriptor: int) -> None:
        self._file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
        self._mapped: Optional[mmap.mmap] = None
        self._form: object = None
        self._written: Tuple[bytes, int, List[Array]] = (b"", 0, [])

    def write(self, tensors: Mapping[str, Array], start: int) -> Tuple[bytes, int]:
        """Copy `tensors` in from `start`. Returns their layout, and where they end."""
        values = list(tensors.values())
        form = (start, [(name, each.dtype, each.shape) for name, each in tensors.items()])
        if form != self._form:
            self._form = None
            entries, values = _described(tensors)
            slots, end = place(entries, start)
            if len(layout := json.dumps(entries).encode()) + SENT_NS.size > MAX_MESSAGE_BYTES:
                raise InvalidInputError(f"the names and shapes of {len(entries)} tensors pass 128 KiB")
            if os.fstat(self._file.fileno()).st_size < end:
                self._file.truncate(end)
            self._written = layout, end, self.views(slots, end)
            self._form = None if any(slot.dtype == STRING for slot in slots) else form
        layout, end, views = self._written
        for view, value in zip(views, values):
            view[...] = value
        return layout, end

    def views(self, slots: Sequence[Slot], end: int) -> List[Array]:
        """Arrays over the block itself; for strings, over their bytes. Raises ValueError if it is too small."""
        if self._mapped is None or len(self._mapped) < end:
            self._mapped = mmap.mmap(self._file.fileno(), max(end, mmap.PAGESIZE))
        return [
            np.ndarray(slot.size_bytes, np.uint8, self._mapped, slot.offset)
            if slot.dtype == STRING
            else np.ndarray(slot.shape, slot.dtype, self._mapped, slot.offset)
            for slot in slots
        ]

    def release_pages(self) -> None:
        if self._mapped is not None:
            self._mapped.madvise(mmap.MADV_REMOVE)

    def close(self) -> None:
        self._mapped, self._form, self._written = None, None, (b"", 0, [])
        self._file.close()


def _described(tensors: Mapping[str, Array]) -> Tuple[List[Any], List[Array]]:
    """The entries of a layout, and the array to copy for each."""
    entries, values = [], []
    for name, value in tensors.items():
        dtype, shape = STRING if value.dtype.kind in "OUS" else value.dtype.name, value.shape
        if dtype == STRING:
            try:
                texts = [item.decode() if isinstance(item, bytes) else str.__str__(item) for item in value.flat]
            except (TypeError, UnicodeDecodeError) as error:
                raise InvalidInputError(f"tensor {name!r} is not an array of numbers or of UTF-8 strings") from error
            value = np.frombuffer(json.dumps(texts).encode(), np.uint8)
        elif dtype not in _ITEM_BYTES:
            raise InvalidInputError(f"tensor {name!r} is {dtype}", "Edgehaul carries booleans, numbers and strings.")
        entries.append([str(name), dtype, shape, value.nbytes])
        values.append(value)
    return entries, values


def copy_of(slot: Slot, view: Array) -> Array:
    """The tensor that `view` shows, in memory of its own."""
    if slot.dtype != STRING:
        return view.copy()
    texts = json.loads(view.tobytes())
    if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        raise ValueError("a tensor of strings holds something else")
    return np.array(texts, dtype=object).reshape(slot.shape)


class Channel:
    """The client's end of a channel to one worker. It carries one request at a time, and owns its descriptors."""

    def __init__(self, descriptors: Sequence[int], facts: Mapping[str, Any]) -> None:
        self.id: int = facts["id"]
        self.used_bytes = 0
        self._facts = facts["version"], facts["simulated"], facts["note"]
        self._socket = socket.socket(fileno=descriptors[0])
        self._socket.setblocking(True)  # The application may have set a default time-out.
        self._poller = _poller_of(self._socket)
        self._block = Block(descriptors[1])
        self._buffer = memoryview(mmap.mmap(-1, MAX_MESSAGE_BYTES, mmap.MAP_PRIVATE))
        self._read: Tuple[object, List[Tuple[Slot, Array]], int] = (None, [], 0)

    def send(self, inputs: Mapping[str, Array]) -> int:
        """Returns where the outputs will start. Raises ConnectionError if the worker takes no more requests."""
        layout, end = self._block.write(inputs, 0)
        self.used_bytes = end
        self._socket.send(SENT_NS.pack(time.monotonic_ns()) + layout, socket.MSG_NOSIGNAL)
        return end

    def receive(self, start: int, keep_going: KeepGoing) -> Outputs:
        """Raises ConnectionError if the worker has gone, and `_Abandoned` once `keep_going` is false."""
        if keep_going:
            _await(self._poller, keep_going)
        message = bytes(self._buffer[: self._socket.recv_into(self._buffer)])
        if (start, message) != self._read[0]:
            if not message:
                raise ConnectionResetError
            if message[:1] == FAILED:
                raise _error_from(json.loads(message[1:]))
            slots, end = place(json.loads(message[1:]), start)
            self._read = (start, message), list(zip(slots, self._block.views(slots, end))), end
        _, tensors, self.used_bytes = self._read
        outputs = Outputs({slot.name: copy_of(slot, view) for slot, view in tensors})
        outputs.version, outputs.simulated, outputs.note = self._facts
        return outputs

    def release_pages(self) -> None:
        self._block.release_pages()
        self.used_bytes = 0

    def interrupt(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._read = (None, [], 0)
        self._socket.close()
        self._block.close()


class _Abandoned(Exception):
    """The caller stopped waiting."""


class _Deadline:
    """True until it has passed."""

    def __init__(self, timeout_s: float) -> None:
        self._at_s = time.monotonic() + timeout_s

    def __call__(self) -> bool:
        return time.monotonic() < self._at_s

    def poll_ms(self) -> int:
        return math.ceil(min(max(1000 * (self._at_s - time.monotonic()), 0), _POLL_MS))


def _poller_of(connection: socket.socket) -> select.poll:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return poller


def _await(poller: select.poll, keep_going: Callable[[], bool]) -> None:
    while not poller.poll(keep_going.poll_ms() if isinstance(keep_going, _Deadline) else _POLL_MS):
        if not keep_going():
            raise _Abandoned


class ChannelPool:
    """The channels to one model, one for each request in progress. Threads may share it.

    A channel that used more than `kept_bytes` gives its memory back after the request.
    """

    def __init__(self, kept_bytes: int) -> None:
        self._kept_bytes = kept_bytes
        self._idle: List[Channel] = []
        self._busy: set[Channel] = set()
        self._pid = os.getpid()
        self._closed = False

    def run(self, inputs: Mapping[str, Array], open_channel: Opener, keep_going: KeepGoing) -> Outputs:
        """Send the request, and send it again if its worker ends before it responds.

        `open_channel` gets the ids of the channels on which the request was lost, and raises if it was to blame.
        """
        if self._pid != os.getpid():
            # After a fork, parent and child would read each other's responses.
            self._pid, self._busy = os.getpid(), set()
            self._close_idle()
        lost: List[int] = []
        try:
            while len(lost) < _MAX_LOSSES:
                channel = (None if lost else self._take()) or open_channel(lost, keep_going)
                if (outputs := self._attempt(channel, inputs, lost, keep_going)) is not None:
                    return outputs
        except _Abandoned:
            raise CancelledError("the caller stopped waiting for its request") from None
        raise WorkerCrashedError(f"the request was lost with {len(lost)} workers in a row", "See `deploy logs`.")

    def close(self, interrupt: bool = False) -> None:
        """Close the idle channels now, and the others after their requests. `interrupt` ends those requests."""
        self._closed = True
        self._close_idle()
        for channel in list(self._busy) if interrupt and self._pid == os.getpid() else ():
            channel.interrupt()

    def release_idle_pages(self, above_bytes: int) -> None:
        """Give back the memory of the idle channels whose last request used more than `above_bytes`."""
        for channel in [each for each in self._idle if each.used_bytes > above_bytes]:
            try:
                self._idle.remove(channel)
            except ValueError:
                continue  # A request has just taken it.
            channel.release_pages()
            self._give_back(channel)

    def _attempt(
        self, channel: Channel, inputs: Mapping[str, Array], lost: List[int], keep_going: KeepGoing
    ) -> Optional[Outputs]:
        self._busy.add(channel)
        start, reusable = None, False
        try:
            start = channel.send(inputs)
            outputs = channel.receive(start, keep_going)
            reusable = True
            return outputs
        except Error:
            reusable = True
            raise
        except ConnectionError:
            if start is not None:
                lost.append(channel.id)
            return None
        except OSError as error:
            hint = "Raise `ulimit -n`, or send less at once."
            raise BusyError(f"this process cannot use its shared memory: {error.strerror}", hint) from error
        finally:
            # After any other exception, such as KeyboardInterrupt, a response may still be on its way.
            self._busy.discard(channel)
            if reusable and len(self._idle) < _MAX_IDLE_CHANNELS:
                self._give_back(channel)
            else:
                channel.close()

    def _take(self) -> Optional[Channel]:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, channel: Channel) -> None:
        if channel.used_bytes > self._kept_bytes or len(self._idle) >= _WARM_CHANNELS:
            channel.release_pages()
        self._idle.append(channel)
        if self._closed:
            self._close_idle()

    def _close_idle(self) -> None:
        for channel in iter(self._take, None):
            channel.close()


class Client:
    """A context manager that threads may share. `connect` makes one."""

    _KEPT_BYTES = 256 * 2**20

    def __init__(self, path: str, reconnect_s: float, live: bool = True) -> None:
        self._path, self._live = path, live
        self._reconnect_s = reconnect_s
        self._models: Dict[str, Tuple[ChannelPool, Opener]] = {}
        self._closed = False

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, model: str, inputs: Mapping[str, ArrayLike], *, timeout_s: Optional[float] = None) -> Outputs:
        """Run the release of `model` that serves now. `inputs` must have the model's types and shapes.

        The outputs are the caller's own arrays. A push, a rollback or another request's crash only delays the call.
        """
        pool, open_channel = self._models.get(model) or self._add(model)
        try:
            arrays = {name: np.asarray(value) for name, value in inputs.items()}
        except (AttributeError, ValueError) as error:
            raise InvalidInputError("the inputs are not regular arrays by name", 'Give {"name": array}.') from error
        if timeout_s is None:
            return pool.run(arrays, open_channel, None)
        try:
            return pool.run(arrays, open_channel, _Deadline(timeout_s))
        except CancelledError:
            if self._closed:
                raise
            raise TimedOutError(f"{model!r} did not respond within {timeout_s:g} s") from None

    def predict(
        self,
        model: str,
        picture: Any,
        *,
        top: Optional[int] = None,
        bgr: bool = False,
        timeout_s: Optional[float] = None,
    ) -> Predictions:
        """Return the classes or boxes for a picture: its encoded bytes, its path, or a camera's `uint8` frame.

        The release must have a task. `bgr` says that a frame has OpenCV's order of channels.
        """
        return predictions_in(self.run(model, picture_request(picture, top, bgr), timeout_s=timeout_s))

    def describe(self, model: str) -> Dict[str, Any]:
        """The serving release's `version`, `attachments`, and `inputs` and `outputs` (`name`, `dtype`, `shape`)."""
        return self._ask({"call": "describe", "model": model}, None, self._reconnect_s)[0]

    def attachment(self, model: str, name: str, *, version: Optional[int] = None) -> bytes:
        """A file that was pushed with `--attach`. Give a response's `version`; the default is the active release."""
        number = "" if version is None else str(version)
        request = {"call": "attachment", "model": model, "version": number, "name": name}
        for descriptor in self._ask(request, None, self._reconnect_s)[1]:
            with open(descriptor, "rb") as file:
                return file.read()
        raise BusyError("this process has too many open files for an attachment", "Raise `ulimit -n`.")

    def models(self) -> Dict[str, str]:
        """The state of each model on the device, by name: "serving", "loading", "unloaded" or "failed"."""
        return dict(self._ask({"call": "models"}, None, self._reconnect_s)[0]["models"])

    def close(self) -> None:
        """Free the shared memory. Calls in progress raise CancelledError."""
        self._closed = True
        while self._models:
            self._models.popitem()[1][0].close(interrupt=True)

    def _add(self, model: str) -> Tuple[ChannelPool, Opener]:
        def open_channel(lost: List[int], keep_going: KeepGoing) -> Channel:
            request = {"call": "open", "model": model, "lost": lost, "live": self._live}
            facts, descriptors = self._ask(request, keep_going, self._reconnect_s)
            if len(descriptors) < 2:
                for descriptor in descriptors:
                    os.close(descriptor)
                raise BusyError("this process has too many open files for another channel", "Raise `ulimit -n`.")
            return Channel(descriptors, facts)

        return self._models.setdefault(model, (ChannelPool(self._KEPT_BYTES), open_channel))

    def _ask(self, request: Any, keep_going: KeepGoing, patience_s: float) -> Tuple[Dict[str, Any], List[int]]:
        """Send one request to the agent. An agent that is not there has `patience_s` to start again."""

        def still_wanted() -> bool:
            if self._closed:
                raise CancelledError("the client was closed")
            return keep_going is None or keep_going()

        message, deadline = json.dumps({"protocol": PROTOCOL, **request}).encode(), None
        while still_wanted():
            try:
                return _exchange(self._path, message, still_wanted)
            except PermissionError as error:
                hint = "Run as the agent's user, or have the device's file name a `client_socket`."
                raise AccessDeniedError(f"this user may not open {self._path}", hint) from error
            except OSError as error:
                deadline = deadline or time.monotonic() + patience_s
                if time.monotonic() >= deadline:
                    hint = "Start the agent, and upgrade it if it is older than this client."
                    raise UnreachableError(
                        f"no agent responds at {self._path}: {error.strerror or error}", hint
                    ) from error
            time.sleep(_POLL_MS / 1000)
        raise _Abandoned


def _exchange(path: str, message: bytes, keep_going: Callable[[], bool]) -> Tuple[Dict[str, Any], List[int]]:
    """While a model loads, the agent sends `{}` every second."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(_AGENT_SILENCE_S)
        _require_own_folder(os.path.dirname(path))
        connection.connect(path)
        connection.send(message, socket.MSG_NOSIGNAL)
        response: Dict[str, Any] = {}
        while not response:
            heard_s = time.monotonic()

            def alive(heard_s: float = heard_s) -> bool:
                if time.monotonic() - heard_s > _AGENT_SILENCE_S:
                    raise UnreachableError(f"the agent at {path} has been silent for {_AGENT_SILENCE_S:g} s")
                return keep_going()

            _await(_poller_of(connection), alive)
            descriptors = array.array("i")
            room = socket.CMSG_SPACE(2 * descriptors.itemsize)
            data, extras, _, _ = connection.recvmsg(MAX_MESSAGE_BYTES, room, socket.MSG_CMSG_CLOEXEC)
            descriptors.frombytes(b"".join(extra for _, _, extra in extras))
            if not data:
                raise ConnectionResetError("it closed the connection")
            response = json.loads(data)
    if "error" in response:
        raise _error_from(response["error"])
    return response, list(descriptors)


def _own_folder() -> str:
    return f"/tmp/edgehaul-{os.getuid()}"


def _require_own_folder(folder: str) -> None:
    """Anyone can make a folder of that name before the agent does, and would then receive this user's tensors."""
    if folder == _own_folder() and os.lstat(folder).st_uid != os.getuid():
        raise AccessDeniedError(f"{folder} belongs to another user", "Have it removed, and start the agent.")


def client_socket_of(endpoint: str) -> str:
    """The path of the socket for this client. The agent has one beside each gRPC socket."""
    path = endpoint[len("unix:") :] if endpoint.startswith("unix:") else endpoint
    if re.fullmatch(r"/tmp/edgehaul-[0-9]+/[0-9a-f]{20}\.sock", path):
        return path[: -len(".sock")] + ".client"
    return path


def _local_socket() -> str:
    """The socket of the installed agent, or else of the only agent that this user runs."""

    def socket_of(store: str) -> str:
        name = hashlib.sha256(os.fsencode(os.path.realpath(store))).hexdigest()[:20]
        return f"{_own_folder()}/{name}.client"

    def listens(path: str) -> bool:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            probe.setblocking(False)
            return probe.connect_ex(path) == 0

    if os.path.isdir(installed := os.path.expanduser("~/.edgehaul/store")):
        return socket_of(installed)
    if home := os.environ.get("EDGEHAUL_HOME"):
        paths = [socket_of(store) for store in glob.glob(f"{glob.escape(home)}/agents/*")]
    else:
        paths = glob.glob(f"{_own_folder()}/*.client")
    running = sorted(filter(listens, paths))
    if len(running) != 1:
        found = f"{len(running)} agents run" if running else "no agent runs"
        hint = "Give connect() the `endpoint` that `deploy status --device D --json` prints, or set EDGEHAUL_ENDPOINT."
        raise UnreachableError(f"{found} for this user on this machine", hint)
    return running[0]


def connect(
    endpoint: Optional[str] = None, *, reconnect_s: float = 30.0, wait_s: float = 0.0, live: bool = True
) -> Client:
    """Connect to an agent on this machine, or raise UnreachableError after `wait_s`.

    `endpoint` is what `deploy status --json` prints, or the path of a `client_socket`. The default is
    EDGEHAUL_ENDPOINT, or else this user's agent. If the agent ends later, calls wait `reconnect_s` for it to return.
    Pass `live=False` for a probe, whose requests should not count as an application's traffic.
    """
    given = os.fspath(endpoint or os.environ.get("EDGEHAUL_ENDPOINT", "")).strip()
    if given and "/" not in given and ":" in given:
        raise UnreachableError(f"{given} is not a socket on this machine", "Reach another machine by gRPC or HTTP.")
    client = Client(os.path.abspath(client_socket_of(given)) if given else _local_socket(), reconnect_s, live)
    client._ask({"call": "hello"}, None, wait_s)
    return client
