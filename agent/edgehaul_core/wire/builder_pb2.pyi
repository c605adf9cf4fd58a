from edgehaul_core.wire import agent_pb2 as _agent_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ToolkitRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ToolkitInfo(_message.Message):
    __slots__ = ("version", "has_atc")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HAS_ATC_FIELD_NUMBER: _ClassVar[int]
    version: str
    has_atc: bool
    def __init__(self, version: _Optional[str] = ..., has_atc: bool = ...) -> None: ...

class BuildRequest(_message.Message):
    __slots__ = ("files", "options")
    FILES_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[_agent_pb2.File]
    options: AtcOptions
    def __init__(self, files: _Optional[_Iterable[_Union[_agent_pb2.File, _Mapping]]] = ..., options: _Optional[_Union[AtcOptions, _Mapping]] = ...) -> None: ...

class AtcOptions(_message.Message):
    __slots__ = ("soc", "inputs", "precision_mode", "gear_kind", "gears", "channels_last", "aipp", "machine", "timeout_s")
    SOC_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_MODE_FIELD_NUMBER: _ClassVar[int]
    GEAR_KIND_FIELD_NUMBER: _ClassVar[int]
    GEARS_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_LAST_FIELD_NUMBER: _ClassVar[int]
    AIPP_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_S_FIELD_NUMBER: _ClassVar[int]
    soc: str
    inputs: _containers.RepeatedCompositeFieldContainer[AtcInput]
    precision_mode: str
    gear_kind: str
    gears: _containers.RepeatedCompositeFieldContainer[Gear]
    channels_last: bool
    aipp: bool
    machine: str
    timeout_s: float
    def __init__(self, soc: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[AtcInput, _Mapping]]] = ..., precision_mode: _Optional[str] = ..., gear_kind: _Optional[str] = ..., gears: _Optional[_Iterable[_Union[Gear, _Mapping]]] = ..., channels_last: bool = ..., aipp: bool = ..., machine: _Optional[str] = ..., timeout_s: _Optional[float] = ...) -> None: ...

class AtcInput(_message.Message):
    __slots__ = ("name", "sizes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    name: str
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class Gear(_message.Message):
    __slots__ = ("sizes",)
    SIZES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class BuildResponse(_message.Message):
    __slots__ = ("chunk", "digest")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    chunk: bytes
    digest: str
    def __init__(self, chunk: _Optional[bytes] = ..., digest: _Optional[str] = ...) -> None: ...
