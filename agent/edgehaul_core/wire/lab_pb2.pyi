from edgehaul_core.wire import agent_pb2 as _agent_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LeaseRequest(_message.Message):
    __slots__ = ("holder", "purpose")
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    holder: str
    purpose: str
    def __init__(self, holder: _Optional[str] = ..., purpose: _Optional[str] = ...) -> None: ...

class LeaseState(_message.Message):
    __slots__ = ("token", "holder", "purpose", "held_s", "ahead")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    HELD_S_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    token: str
    holder: str
    purpose: str
    held_s: float
    ahead: int
    def __init__(self, token: _Optional[str] = ..., holder: _Optional[str] = ..., purpose: _Optional[str] = ..., held_s: _Optional[float] = ..., ahead: _Optional[int] = ...) -> None: ...

class Subject(_message.Message):
    __slots__ = ("manifest", "settings", "inputs")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    settings: _agent_pb2.DeviceSettings
    inputs: str
    def __init__(self, manifest: _Optional[str] = ..., settings: _Optional[_Union[_agent_pb2.DeviceSettings, _Mapping]] = ..., inputs: _Optional[str] = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ("subject", "top", "picture")
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    TOP_FIELD_NUMBER: _ClassVar[int]
    PICTURE_FIELD_NUMBER: _ClassVar[int]
    subject: Subject
    top: int
    picture: bytes
    def __init__(self, subject: _Optional[_Union[Subject, _Mapping]] = ..., top: _Optional[int] = ..., picture: _Optional[bytes] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ("predictions", "failure")
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    predictions: str
    failure: str
    def __init__(self, predictions: _Optional[str] = ..., failure: _Optional[str] = ...) -> None: ...

class TimingPlan(_message.Message):
    __slots__ = ("runs", "duration_s", "limit_s", "warm_up_runs", "rate_hz", "clients", "reload", "saturated")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    LIMIT_S_FIELD_NUMBER: _ClassVar[int]
    WARM_UP_RUNS_FIELD_NUMBER: _ClassVar[int]
    RATE_HZ_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    RELOAD_FIELD_NUMBER: _ClassVar[int]
    SATURATED_FIELD_NUMBER: _ClassVar[int]
    runs: int
    duration_s: float
    limit_s: float
    warm_up_runs: int
    rate_hz: float
    clients: int
    reload: bool
    saturated: bool
    def __init__(self, runs: _Optional[int] = ..., duration_s: _Optional[float] = ..., limit_s: _Optional[float] = ..., warm_up_runs: _Optional[int] = ..., rate_hz: _Optional[float] = ..., clients: _Optional[int] = ..., reload: bool = ..., saturated: bool = ...) -> None: ...

class TimeRequest(_message.Message):
    __slots__ = ("token", "subjects", "plan")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SUBJECTS_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    token: str
    subjects: _containers.RepeatedCompositeFieldContainer[Subject]
    plan: TimingPlan
    def __init__(self, token: _Optional[str] = ..., subjects: _Optional[_Iterable[_Union[Subject, _Mapping]]] = ..., plan: _Optional[_Union[TimingPlan, _Mapping]] = ...) -> None: ...

class Loading(_message.Message):
    __slots__ = ("subject", "description", "first_load_ns", "warm_load_ns", "first_inference_ns")
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    FIRST_LOAD_NS_FIELD_NUMBER: _ClassVar[int]
    WARM_LOAD_NS_FIELD_NUMBER: _ClassVar[int]
    FIRST_INFERENCE_NS_FIELD_NUMBER: _ClassVar[int]
    subject: int
    description: _agent_pb2.Description
    first_load_ns: int
    warm_load_ns: int
    first_inference_ns: int
    def __init__(self, subject: _Optional[int] = ..., description: _Optional[_Union[_agent_pb2.Description, _Mapping]] = ..., first_load_ns: _Optional[int] = ..., warm_load_ns: _Optional[int] = ..., first_inference_ns: _Optional[int] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("subject", "round", "start_ns", "latency_ns", "copy_ns", "compute_ns")
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    LATENCY_NS_FIELD_NUMBER: _ClassVar[int]
    COPY_NS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_NS_FIELD_NUMBER: _ClassVar[int]
    subject: int
    round: int
    start_ns: _containers.RepeatedScalarFieldContainer[int]
    latency_ns: _containers.RepeatedScalarFieldContainer[int]
    copy_ns: _containers.RepeatedScalarFieldContainer[int]
    compute_ns: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, subject: _Optional[int] = ..., round: _Optional[int] = ..., start_ns: _Optional[_Iterable[int]] = ..., latency_ns: _Optional[_Iterable[int]] = ..., copy_ns: _Optional[_Iterable[int]] = ..., compute_ns: _Optional[_Iterable[int]] = ...) -> None: ...

class SensorSample(_message.Message):
    __slots__ = ("at_s", "telemetry")
    AT_S_FIELD_NUMBER: _ClassVar[int]
    TELEMETRY_FIELD_NUMBER: _ClassVar[int]
    at_s: float
    telemetry: _agent_pb2.Telemetry
    def __init__(self, at_s: _Optional[float] = ..., telemetry: _Optional[_Union[_agent_pb2.Telemetry, _Mapping]] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("peak_memory_bytes", "served_requests", "other_busy_cores")
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    SERVED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    OTHER_BUSY_CORES_FIELD_NUMBER: _ClassVar[int]
    peak_memory_bytes: _containers.RepeatedScalarFieldContainer[int]
    served_requests: int
    other_busy_cores: float
    def __init__(self, peak_memory_bytes: _Optional[_Iterable[int]] = ..., served_requests: _Optional[int] = ..., other_busy_cores: _Optional[float] = ...) -> None: ...

class TimingEvent(_message.Message):
    __slots__ = ("loading", "batch", "sensors", "ending")
    LOADING_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    SENSORS_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    loading: Loading
    batch: Batch
    sensors: SensorSample
    ending: Ending
    def __init__(self, loading: _Optional[_Union[Loading, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., sensors: _Optional[_Union[SensorSample, _Mapping]] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ...) -> None: ...

class EvaluateRequest(_message.Message):
    __slots__ = ("token", "subject")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    token: str
    subject: Subject
    def __init__(self, token: _Optional[str] = ..., subject: _Optional[_Union[Subject, _Mapping]] = ...) -> None: ...

class SampleResult(_message.Message):
    __slots__ = ("outputs", "top1")
    class Top1Entry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    TOP1_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_agent_pb2.OutputComparison]
    top1: _containers.ScalarMap[str, float]
    def __init__(self, outputs: _Optional[_Iterable[_Union[_agent_pb2.OutputComparison, _Mapping]]] = ..., top1: _Optional[_Mapping[str, float]] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("file",)
    FILE_FIELD_NUMBER: _ClassVar[int]
    file: _agent_pb2.File
    def __init__(self, file: _Optional[_Union[_agent_pb2.File, _Mapping]] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("content", "path")
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    path: str
    def __init__(self, content: _Optional[bytes] = ..., path: _Optional[str] = ...) -> None: ...

class TraceRequest(_message.Message):
    __slots__ = ("token", "subject")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    token: str
    subject: Subject
    def __init__(self, token: _Optional[str] = ..., subject: _Optional[_Union[Subject, _Mapping]] = ...) -> None: ...

class TracedLayer(_message.Message):
    __slots__ = ("name", "op", "time_ns", "unit", "nodes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    time_ns: int
    unit: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., time_ns: _Optional[int] = ..., unit: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class LayerTrace(_message.Message):
    __slots__ = ("layers", "reason")
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    layers: _containers.RepeatedCompositeFieldContainer[TracedLayer]
    reason: str
    def __init__(self, layers: _Optional[_Iterable[_Union[TracedLayer, _Mapping]]] = ..., reason: _Optional[str] = ...) -> None: ...
