from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HelloRequest(_message.Message):
    __slots__ = ("version", "protocol")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    version: str
    protocol: int
    def __init__(self, version: _Optional[str] = ..., protocol: _Optional[int] = ...) -> None: ...

class AgentInfo(_message.Message):
    __slots__ = ("version", "protocol", "oldest_protocol", "pid", "hostname", "machine", "python", "clock_unix_s", "device_id", "certificate_expires_unix_s")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    OLDEST_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    HOSTNAME_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    CLOCK_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_EXPIRES_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    version: str
    protocol: int
    oldest_protocol: int
    pid: int
    hostname: str
    machine: str
    python: str
    clock_unix_s: float
    device_id: str
    certificate_expires_unix_s: float
    def __init__(self, version: _Optional[str] = ..., protocol: _Optional[int] = ..., oldest_protocol: _Optional[int] = ..., pid: _Optional[int] = ..., hostname: _Optional[str] = ..., machine: _Optional[str] = ..., python: _Optional[str] = ..., clock_unix_s: _Optional[float] = ..., device_id: _Optional[str] = ..., certificate_expires_unix_s: _Optional[float] = ...) -> None: ...

class DeviceSettings(_message.Message):
    __slots__ = ("device_index", "soc", "keep_releases", "require_check", "recent_requests")
    DEVICE_INDEX_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    KEEP_RELEASES_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_CHECK_FIELD_NUMBER: _ClassVar[int]
    RECENT_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    device_index: int
    soc: str
    keep_releases: int
    require_check: bool
    recent_requests: int
    def __init__(self, device_index: _Optional[int] = ..., soc: _Optional[str] = ..., keep_releases: _Optional[int] = ..., require_check: bool = ..., recent_requests: _Optional[int] = ...) -> None: ...

class ProbeRequest(_message.Message):
    __slots__ = ("backend", "settings")
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    backend: str
    settings: DeviceSettings
    def __init__(self, backend: _Optional[str] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ...) -> None: ...

class Capabilities(_message.Message):
    __slots__ = ("backend", "formats", "runtime", "simulated", "soc", "max_ir_version", "max_opsets", "machine", "cpu_features", "max_ort_format_version", "run_options", "accelerator", "emulated")
    class MaxOpsetsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    FORMATS_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    MAX_IR_VERSION_FIELD_NUMBER: _ClassVar[int]
    MAX_OPSETS_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    CPU_FEATURES_FIELD_NUMBER: _ClassVar[int]
    MAX_ORT_FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    RUN_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    ACCELERATOR_FIELD_NUMBER: _ClassVar[int]
    EMULATED_FIELD_NUMBER: _ClassVar[int]
    backend: str
    formats: _containers.RepeatedScalarFieldContainer[str]
    runtime: str
    simulated: bool
    soc: str
    max_ir_version: int
    max_opsets: _containers.ScalarMap[str, int]
    machine: str
    cpu_features: _containers.RepeatedScalarFieldContainer[str]
    max_ort_format_version: int
    run_options: _containers.RepeatedScalarFieldContainer[str]
    accelerator: str
    emulated: bool
    def __init__(self, backend: _Optional[str] = ..., formats: _Optional[_Iterable[str]] = ..., runtime: _Optional[str] = ..., simulated: bool = ..., soc: _Optional[str] = ..., max_ir_version: _Optional[int] = ..., max_opsets: _Optional[_Mapping[str, int]] = ..., machine: _Optional[str] = ..., cpu_features: _Optional[_Iterable[str]] = ..., max_ort_format_version: _Optional[int] = ..., run_options: _Optional[_Iterable[str]] = ..., accelerator: _Optional[str] = ..., emulated: bool = ...) -> None: ...

class KernelRequest(_message.Message):
    __slots__ = ("backend", "settings", "operators")
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    backend: str
    settings: DeviceSettings
    operators: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, backend: _Optional[str] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ..., operators: _Optional[_Iterable[str]] = ...) -> None: ...

class TypeConstraint(_message.Message):
    __slots__ = ("name", "allowed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    name: str
    allowed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., allowed: _Optional[_Iterable[str]] = ...) -> None: ...

class Kernel(_message.Message):
    __slots__ = ("op", "domain", "first_opset", "last_opset", "types")
    OP_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    FIRST_OPSET_FIELD_NUMBER: _ClassVar[int]
    LAST_OPSET_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    op: str
    domain: str
    first_opset: int
    last_opset: int
    types: _containers.RepeatedCompositeFieldContainer[TypeConstraint]
    def __init__(self, op: _Optional[str] = ..., domain: _Optional[str] = ..., first_opset: _Optional[int] = ..., last_opset: _Optional[int] = ..., types: _Optional[_Iterable[_Union[TypeConstraint, _Mapping]]] = ...) -> None: ...

class KernelList(_message.Message):
    __slots__ = ("runtime", "kernels", "unlisted_reason")
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_REASON_FIELD_NUMBER: _ClassVar[int]
    runtime: str
    kernels: _containers.RepeatedCompositeFieldContainer[Kernel]
    unlisted_reason: str
    def __init__(self, runtime: _Optional[str] = ..., kernels: _Optional[_Iterable[_Union[Kernel, _Mapping]]] = ..., unlisted_reason: _Optional[str] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "digest", "size_bytes")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    path: str
    digest: str
    size_bytes: int
    def __init__(self, path: _Optional[str] = ..., digest: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("files", "model", "bases")
    FILES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BASES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[File]
    model: str
    bases: _containers.RepeatedCompositeFieldContainer[File]
    def __init__(self, files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., model: _Optional[str] = ..., bases: _Optional[_Iterable[_Union[File, _Mapping]]] = ...) -> None: ...

class StageRequest(_message.Message):
    __slots__ = ("offer", "part")
    OFFER_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    offer: Offer
    part: bytes
    def __init__(self, offer: _Optional[_Union[Offer, _Mapping]] = ..., part: _Optional[bytes] = ...) -> None: ...

class Missing(_message.Message):
    __slots__ = ("file", "kept_bytes", "kept_digest")
    FILE_FIELD_NUMBER: _ClassVar[int]
    KEPT_BYTES_FIELD_NUMBER: _ClassVar[int]
    KEPT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    file: File
    kept_bytes: int
    kept_digest: str
    def __init__(self, file: _Optional[_Union[File, _Mapping]] = ..., kept_bytes: _Optional[int] = ..., kept_digest: _Optional[str] = ...) -> None: ...

class Lack(_message.Message):
    __slots__ = ("missing", "bases", "decompresses", "searches")
    MISSING_FIELD_NUMBER: _ClassVar[int]
    BASES_FIELD_NUMBER: _ClassVar[int]
    DECOMPRESSES_FIELD_NUMBER: _ClassVar[int]
    SEARCHES_FIELD_NUMBER: _ClassVar[int]
    missing: _containers.RepeatedCompositeFieldContainer[Missing]
    bases: _containers.RepeatedScalarFieldContainer[str]
    decompresses: bool
    searches: bool
    def __init__(self, missing: _Optional[_Iterable[_Union[Missing, _Mapping]]] = ..., bases: _Optional[_Iterable[str]] = ..., decompresses: bool = ..., searches: bool = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("first", "count", "digest", "offset")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    first: int
    count: int
    digest: str
    offset: int
    def __init__(self, first: _Optional[int] = ..., count: _Optional[int] = ..., digest: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class Found(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    def __init__(self, runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("received_bytes", "written_bytes", "decoding_s_per_byte")
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    DECODING_S_PER_BYTE_FIELD_NUMBER: _ClassVar[int]
    received_bytes: int
    written_bytes: int
    decoding_s_per_byte: float
    def __init__(self, received_bytes: _Optional[int] = ..., written_bytes: _Optional[int] = ..., decoding_s_per_byte: _Optional[float] = ...) -> None: ...

class Complete(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StageResponse(_message.Message):
    __slots__ = ("lack", "found", "receipt", "complete")
    LACK_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    lack: Lack
    found: Found
    receipt: Receipt
    complete: Complete
    def __init__(self, lack: _Optional[_Union[Lack, _Mapping]] = ..., found: _Optional[_Union[Found, _Mapping]] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., complete: _Optional[_Union[Complete, _Mapping]] = ...) -> None: ...

class ActivateRequest(_message.Message):
    __slots__ = ("manifest", "settings", "pushed_by", "rollout", "accuracy", "policy")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    PUSHED_BY_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    settings: DeviceSettings
    pushed_by: str
    rollout: str
    accuracy: MeasuredAccuracy
    policy: SwitchPolicy
    def __init__(self, manifest: _Optional[str] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ..., pushed_by: _Optional[str] = ..., rollout: _Optional[str] = ..., accuracy: _Optional[_Union[MeasuredAccuracy, _Mapping]] = ..., policy: _Optional[_Union[SwitchPolicy, _Mapping]] = ...) -> None: ...

class PushedModel(_message.Message):
    __slots__ = ("manifest", "accuracy", "policy")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    accuracy: MeasuredAccuracy
    policy: SwitchPolicy
    def __init__(self, manifest: _Optional[str] = ..., accuracy: _Optional[_Union[MeasuredAccuracy, _Mapping]] = ..., policy: _Optional[_Union[SwitchPolicy, _Mapping]] = ...) -> None: ...

class SwitchPolicy(_message.Message):
    __slots__ = ("allow_breaking", "shadow_s", "min_agreement", "probation_s", "soaked")
    ALLOW_BREAKING_FIELD_NUMBER: _ClassVar[int]
    SHADOW_S_FIELD_NUMBER: _ClassVar[int]
    MIN_AGREEMENT_FIELD_NUMBER: _ClassVar[int]
    PROBATION_S_FIELD_NUMBER: _ClassVar[int]
    SOAKED_FIELD_NUMBER: _ClassVar[int]
    allow_breaking: bool
    shadow_s: float
    min_agreement: float
    probation_s: float
    soaked: bool
    def __init__(self, allow_breaking: bool = ..., shadow_s: _Optional[float] = ..., min_agreement: _Optional[float] = ..., probation_s: _Optional[float] = ..., soaked: bool = ...) -> None: ...

class TrafficComparison(_message.Message):
    __slots__ = ("requests", "failures", "failure", "agreement", "p50_ms", "previous_p50_ms")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    AGREEMENT_FIELD_NUMBER: _ClassVar[int]
    P50_MS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_P50_MS_FIELD_NUMBER: _ClassVar[int]
    requests: int
    failures: int
    failure: str
    agreement: float
    p50_ms: float
    previous_p50_ms: float
    def __init__(self, requests: _Optional[int] = ..., failures: _Optional[int] = ..., failure: _Optional[str] = ..., agreement: _Optional[float] = ..., p50_ms: _Optional[float] = ..., previous_p50_ms: _Optional[float] = ...) -> None: ...

class Probation(_message.Message):
    __slots__ = ("earlier_version", "duration_s", "allow_breaking", "soaked")
    EARLIER_VERSION_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    ALLOW_BREAKING_FIELD_NUMBER: _ClassVar[int]
    SOAKED_FIELD_NUMBER: _ClassVar[int]
    earlier_version: int
    duration_s: float
    allow_breaking: bool
    soaked: bool
    def __init__(self, earlier_version: _Optional[int] = ..., duration_s: _Optional[float] = ..., allow_breaking: bool = ..., soaked: bool = ...) -> None: ...

class ProbationStatus(_message.Message):
    __slots__ = ("earlier_version", "left_s", "failures", "unjudged")
    EARLIER_VERSION_FIELD_NUMBER: _ClassVar[int]
    LEFT_S_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    UNJUDGED_FIELD_NUMBER: _ClassVar[int]
    earlier_version: int
    left_s: float
    failures: int
    unjudged: int
    def __init__(self, earlier_version: _Optional[int] = ..., left_s: _Optional[float] = ..., failures: _Optional[int] = ..., unjudged: _Optional[int] = ...) -> None: ...

class AutomaticRollback(_message.Message):
    __slots__ = ("from_version", "to_version", "identity", "reason", "unix_s")
    FROM_VERSION_FIELD_NUMBER: _ClassVar[int]
    TO_VERSION_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    UNIX_S_FIELD_NUMBER: _ClassVar[int]
    from_version: int
    to_version: int
    identity: str
    reason: str
    unix_s: float
    def __init__(self, from_version: _Optional[int] = ..., to_version: _Optional[int] = ..., identity: _Optional[str] = ..., reason: _Optional[str] = ..., unix_s: _Optional[float] = ...) -> None: ...

class RequestError(_message.Message):
    __slots__ = ("text", "age_s")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    AGE_S_FIELD_NUMBER: _ClassVar[int]
    text: str
    age_s: float
    def __init__(self, text: _Optional[str] = ..., age_s: _Optional[float] = ...) -> None: ...

class CaptureRequest(_message.Message):
    __slots__ = ("model", "count", "wait_s")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    WAIT_S_FIELD_NUMBER: _ClassVar[int]
    model: str
    count: int
    wait_s: float
    def __init__(self, model: _Optional[str] = ..., count: _Optional[int] = ..., wait_s: _Optional[float] = ...) -> None: ...

class CapturedTensor(_message.Message):
    __slots__ = ("name", "dtype", "shape", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class CapturedRequest(_message.Message):
    __slots__ = ("inputs",)
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[CapturedTensor]
    def __init__(self, inputs: _Optional[_Iterable[_Union[CapturedTensor, _Mapping]]] = ...) -> None: ...

class ActivateTogetherRequest(_message.Message):
    __slots__ = ("models", "settings", "pushed_by", "rollout")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    PUSHED_BY_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[PushedModel]
    settings: DeviceSettings
    pushed_by: str
    rollout: str
    def __init__(self, models: _Optional[_Iterable[_Union[PushedModel, _Mapping]]] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ..., pushed_by: _Optional[str] = ..., rollout: _Optional[str] = ...) -> None: ...

class MeasuredAccuracy(_message.Message):
    __slots__ = ("metric", "value", "samples", "data")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    metric: str
    value: float
    samples: int
    data: str
    def __init__(self, metric: _Optional[str] = ..., value: _Optional[float] = ..., samples: _Optional[int] = ..., data: _Optional[str] = ...) -> None: ...

class ClaimRequest(_message.Message):
    __slots__ = ("model", "rollout", "holder")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    model: str
    rollout: str
    holder: str
    def __init__(self, model: _Optional[str] = ..., rollout: _Optional[str] = ..., holder: _Optional[str] = ...) -> None: ...

class ClaimResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("model", "rollout", "version", "unloaded")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UNLOADED_FIELD_NUMBER: _ClassVar[int]
    model: str
    rollout: str
    version: int
    unloaded: bool
    def __init__(self, model: _Optional[str] = ..., rollout: _Optional[str] = ..., version: _Optional[int] = ..., unloaded: bool = ...) -> None: ...

class RestoredModel(_message.Message):
    __slots__ = ("model", "version", "unloaded")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UNLOADED_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    unloaded: bool
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., unloaded: bool = ...) -> None: ...

class RestoreTogetherRequest(_message.Message):
    __slots__ = ("models", "rollout")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[RestoredModel]
    rollout: str
    def __init__(self, models: _Optional[_Iterable[_Union[RestoredModel, _Mapping]]] = ..., rollout: _Optional[str] = ...) -> None: ...

class AttachmentRequest(_message.Message):
    __slots__ = ("model", "version", "name")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: str
    name: str
    def __init__(self, model: _Optional[str] = ..., version: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Attachment(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ("manifest", "settings")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    settings: DeviceSettings
    def __init__(self, manifest: _Optional[str] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ...) -> None: ...

class Dimension(_message.Message):
    __slots__ = ("size", "name")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    size: int
    name: str
    def __init__(self, size: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("dimensions",)
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    dimensions: _containers.RepeatedCompositeFieldContainer[Dimension]
    def __init__(self, dimensions: _Optional[_Iterable[_Union[Dimension, _Mapping]]] = ...) -> None: ...

class TensorSpec(_message.Message):
    __slots__ = ("name", "dtype", "shape", "layout", "size_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: Shape
    layout: str
    size_bytes: int
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., layout: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("format", "name", "inputs", "outputs", "backend", "provider", "simulated", "note", "runnable", "soc", "format_version", "encrypted", "cpu_node_share", "tuning", "other_inputs")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    RUNNABLE_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    ENCRYPTED_FIELD_NUMBER: _ClassVar[int]
    CPU_NODE_SHARE_FIELD_NUMBER: _ClassVar[int]
    TUNING_FIELD_NUMBER: _ClassVar[int]
    OTHER_INPUTS_FIELD_NUMBER: _ClassVar[int]
    format: str
    name: str
    inputs: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    outputs: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    backend: str
    provider: str
    simulated: bool
    note: str
    runnable: bool
    soc: str
    format_version: str
    encrypted: bool
    cpu_node_share: float
    tuning: str
    other_inputs: _containers.RepeatedCompositeFieldContainer[TensorSpec]
    def __init__(self, format: _Optional[str] = ..., name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ..., backend: _Optional[str] = ..., provider: _Optional[str] = ..., simulated: bool = ..., note: _Optional[str] = ..., runnable: bool = ..., soc: _Optional[str] = ..., format_version: _Optional[str] = ..., encrypted: bool = ..., cpu_node_share: _Optional[float] = ..., tuning: _Optional[str] = ..., other_inputs: _Optional[_Iterable[_Union[TensorSpec, _Mapping]]] = ...) -> None: ...

class OutputComparison(_message.Message):
    __slots__ = ("name", "passed", "detail", "max_difference", "snr_db", "cosine", "bound_share")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PASSED_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    MAX_DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    SNR_DB_FIELD_NUMBER: _ClassVar[int]
    COSINE_FIELD_NUMBER: _ClassVar[int]
    BOUND_SHARE_FIELD_NUMBER: _ClassVar[int]
    name: str
    passed: bool
    detail: str
    max_difference: float
    snr_db: float
    cosine: float
    bound_share: float
    def __init__(self, name: _Optional[str] = ..., passed: bool = ..., detail: _Optional[str] = ..., max_difference: _Optional[float] = ..., snr_db: _Optional[float] = ..., cosine: _Optional[float] = ..., bound_share: _Optional[float] = ...) -> None: ...

class CheckResult(_message.Message):
    __slots__ = ("status", "reason", "samples", "outputs")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    status: str
    reason: str
    samples: int
    outputs: _containers.RepeatedCompositeFieldContainer[OutputComparison]
    def __init__(self, status: _Optional[str] = ..., reason: _Optional[str] = ..., samples: _Optional[int] = ..., outputs: _Optional[_Iterable[_Union[OutputComparison, _Mapping]]] = ...) -> None: ...

class Release(_message.Message):
    __slots__ = ("version", "manifest", "settings", "description", "check", "pushed_unix_s", "pushed_by", "rollout", "accuracy", "companions", "probation", "automatic_rollback")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    PUSHED_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    PUSHED_BY_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    COMPANIONS_FIELD_NUMBER: _ClassVar[int]
    PROBATION_FIELD_NUMBER: _ClassVar[int]
    AUTOMATIC_ROLLBACK_FIELD_NUMBER: _ClassVar[int]
    version: int
    manifest: str
    settings: DeviceSettings
    description: Description
    check: CheckResult
    pushed_unix_s: float
    pushed_by: str
    rollout: str
    accuracy: MeasuredAccuracy
    companions: _containers.RepeatedCompositeFieldContainer[Companion]
    probation: Probation
    automatic_rollback: AutomaticRollback
    def __init__(self, version: _Optional[int] = ..., manifest: _Optional[str] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ..., description: _Optional[_Union[Description, _Mapping]] = ..., check: _Optional[_Union[CheckResult, _Mapping]] = ..., pushed_unix_s: _Optional[float] = ..., pushed_by: _Optional[str] = ..., rollout: _Optional[str] = ..., accuracy: _Optional[_Union[MeasuredAccuracy, _Mapping]] = ..., companions: _Optional[_Iterable[_Union[Companion, _Mapping]]] = ..., probation: _Optional[_Union[Probation, _Mapping]] = ..., automatic_rollback: _Optional[_Union[AutomaticRollback, _Mapping]] = ...) -> None: ...

class Companion(_message.Message):
    __slots__ = ("model", "version", "identity", "previous_version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    identity: str
    previous_version: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., identity: _Optional[str] = ..., previous_version: _Optional[int] = ...) -> None: ...

class Activation(_message.Message):
    __slots__ = ("release", "previous_version", "changed", "warnings", "together", "rehearsal", "shadow")
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_VERSION_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    TOGETHER_FIELD_NUMBER: _ClassVar[int]
    REHEARSAL_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    release: Release
    previous_version: int
    changed: bool
    warnings: _containers.RepeatedScalarFieldContainer[str]
    together: _containers.RepeatedCompositeFieldContainer[Activation]
    rehearsal: TrafficComparison
    shadow: TrafficComparison
    def __init__(self, release: _Optional[_Union[Release, _Mapping]] = ..., previous_version: _Optional[int] = ..., changed: bool = ..., warnings: _Optional[_Iterable[str]] = ..., together: _Optional[_Iterable[_Union[Activation, _Mapping]]] = ..., rehearsal: _Optional[_Union[TrafficComparison, _Mapping]] = ..., shadow: _Optional[_Union[TrafficComparison, _Mapping]] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("model", "rollout")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    model: str
    rollout: str
    def __init__(self, model: _Optional[str] = ..., rollout: _Optional[str] = ...) -> None: ...

class RollbackRequest(_message.Message):
    __slots__ = ("model", "version", "only")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    only: bool
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., only: bool = ...) -> None: ...

class History(_message.Message):
    __slots__ = ("releases", "active_version", "earlier_versions")
    RELEASES_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_VERSION_FIELD_NUMBER: _ClassVar[int]
    EARLIER_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    releases: _containers.RepeatedCompositeFieldContainer[Release]
    active_version: int
    earlier_versions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, releases: _Optional[_Iterable[_Union[Release, _Mapping]]] = ..., active_version: _Optional[int] = ..., earlier_versions: _Optional[_Iterable[int]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ("name", "version", "digest", "state", "backend", "provider", "simulated", "check", "worker_pid", "restarts", "last_failure", "pushed_provider", "traffic", "damaged", "check_sample_kind", "concurrency", "max_batch", "recent_requests", "errors", "input_drift", "probation", "automatic_rollback", "build", "pushed_unix_s")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    WORKER_PID_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    LAST_FAILURE_FIELD_NUMBER: _ClassVar[int]
    PUSHED_PROVIDER_FIELD_NUMBER: _ClassVar[int]
    TRAFFIC_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    CHECK_SAMPLE_KIND_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_FIELD_NUMBER: _ClassVar[int]
    RECENT_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    INPUT_DRIFT_FIELD_NUMBER: _ClassVar[int]
    PROBATION_FIELD_NUMBER: _ClassVar[int]
    AUTOMATIC_ROLLBACK_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    PUSHED_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    digest: str
    state: str
    backend: str
    provider: str
    simulated: bool
    check: str
    worker_pid: int
    restarts: int
    last_failure: str
    pushed_provider: str
    traffic: Traffic
    damaged: bool
    check_sample_kind: str
    concurrency: int
    max_batch: int
    recent_requests: int
    errors: _containers.RepeatedCompositeFieldContainer[RequestError]
    input_drift: float
    probation: ProbationStatus
    automatic_rollback: AutomaticRollback
    build: Build
    pushed_unix_s: float
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., digest: _Optional[str] = ..., state: _Optional[str] = ..., backend: _Optional[str] = ..., provider: _Optional[str] = ..., simulated: bool = ..., check: _Optional[str] = ..., worker_pid: _Optional[int] = ..., restarts: _Optional[int] = ..., last_failure: _Optional[str] = ..., pushed_provider: _Optional[str] = ..., traffic: _Optional[_Union[Traffic, _Mapping]] = ..., damaged: bool = ..., check_sample_kind: _Optional[str] = ..., concurrency: _Optional[int] = ..., max_batch: _Optional[int] = ..., recent_requests: _Optional[int] = ..., errors: _Optional[_Iterable[_Union[RequestError, _Mapping]]] = ..., input_drift: _Optional[float] = ..., probation: _Optional[_Union[ProbationStatus, _Mapping]] = ..., automatic_rollback: _Optional[_Union[AutomaticRollback, _Mapping]] = ..., build: _Optional[_Union[Build, _Mapping]] = ..., pushed_unix_s: _Optional[float] = ...) -> None: ...

class Build(_message.Message):
    __slots__ = ("identity", "file", "settings")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    identity: str
    file: str
    settings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, identity: _Optional[str] = ..., file: _Optional[str] = ..., settings: _Optional[_Iterable[str]] = ...) -> None: ...

class Traffic(_message.Message):
    __slots__ = ("requests", "failures", "rejections", "latency_sum_s", "latency_counts", "rate_hz", "recent_failures", "p50_ms", "p99_ms")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    REJECTIONS_FIELD_NUMBER: _ClassVar[int]
    LATENCY_SUM_S_FIELD_NUMBER: _ClassVar[int]
    LATENCY_COUNTS_FIELD_NUMBER: _ClassVar[int]
    RATE_HZ_FIELD_NUMBER: _ClassVar[int]
    RECENT_FAILURES_FIELD_NUMBER: _ClassVar[int]
    P50_MS_FIELD_NUMBER: _ClassVar[int]
    P99_MS_FIELD_NUMBER: _ClassVar[int]
    requests: int
    failures: int
    rejections: int
    latency_sum_s: float
    latency_counts: _containers.RepeatedScalarFieldContainer[int]
    rate_hz: float
    recent_failures: int
    p50_ms: float
    p99_ms: float
    def __init__(self, requests: _Optional[int] = ..., failures: _Optional[int] = ..., rejections: _Optional[int] = ..., latency_sum_s: _Optional[float] = ..., latency_counts: _Optional[_Iterable[int]] = ..., rate_hz: _Optional[float] = ..., recent_failures: _Optional[int] = ..., p50_ms: _Optional[float] = ..., p99_ms: _Optional[float] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ModelList(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelStatus]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelStatus, _Mapping]]] = ...) -> None: ...

class RemoveResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class HealthRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Health(_message.Message):
    __slots__ = ("state", "reasons", "models", "disk_free_bytes", "memory_available_bytes", "hardware", "telemetry", "following", "reason_codes", "excused_reasons")
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_AVAILABLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    TELEMETRY_FIELD_NUMBER: _ClassVar[int]
    FOLLOWING_FIELD_NUMBER: _ClassVar[int]
    REASON_CODES_FIELD_NUMBER: _ClassVar[int]
    EXCUSED_REASONS_FIELD_NUMBER: _ClassVar[int]
    state: str
    reasons: _containers.RepeatedScalarFieldContainer[str]
    models: _containers.RepeatedCompositeFieldContainer[ModelStatus]
    disk_free_bytes: int
    memory_available_bytes: int
    hardware: Hardware
    telemetry: Telemetry
    following: _containers.RepeatedCompositeFieldContainer[Following]
    reason_codes: _containers.RepeatedScalarFieldContainer[str]
    excused_reasons: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, state: _Optional[str] = ..., reasons: _Optional[_Iterable[str]] = ..., models: _Optional[_Iterable[_Union[ModelStatus, _Mapping]]] = ..., disk_free_bytes: _Optional[int] = ..., memory_available_bytes: _Optional[int] = ..., hardware: _Optional[_Union[Hardware, _Mapping]] = ..., telemetry: _Optional[_Union[Telemetry, _Mapping]] = ..., following: _Optional[_Iterable[_Union[Following, _Mapping]]] = ..., reason_codes: _Optional[_Iterable[str]] = ..., excused_reasons: _Optional[_Iterable[str]] = ...) -> None: ...

class Login(_message.Message):
    __slots__ = ("username", "password", "authority", "plain_http")
    USERNAME_FIELD_NUMBER: _ClassVar[int]
    PASSWORD_FIELD_NUMBER: _ClassVar[int]
    AUTHORITY_FIELD_NUMBER: _ClassVar[int]
    PLAIN_HTTP_FIELD_NUMBER: _ClassVar[int]
    username: str
    password: str
    authority: str
    plain_http: bool
    def __init__(self, username: _Optional[str] = ..., password: _Optional[str] = ..., authority: _Optional[str] = ..., plain_http: bool = ...) -> None: ...

class Subscription(_message.Message):
    __slots__ = ("address", "keys", "interval_s", "login", "backend", "settings")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_S_FIELD_NUMBER: _ClassVar[int]
    LOGIN_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    address: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    interval_s: float
    login: Login
    backend: str
    settings: DeviceSettings
    def __init__(self, address: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., interval_s: _Optional[float] = ..., login: _Optional[_Union[Login, _Mapping]] = ..., backend: _Optional[str] = ..., settings: _Optional[_Union[DeviceSettings, _Mapping]] = ...) -> None: ...

class Following(_message.Message):
    __slots__ = ("address", "state", "detail", "model", "last_contact_unix_s", "interval_s", "edition", "polled", "hold")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LAST_CONTACT_UNIX_S_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_S_FIELD_NUMBER: _ClassVar[int]
    EDITION_FIELD_NUMBER: _ClassVar[int]
    POLLED_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    address: str
    state: str
    detail: str
    model: str
    last_contact_unix_s: float
    interval_s: float
    edition: int
    polled: bool
    hold: str
    def __init__(self, address: _Optional[str] = ..., state: _Optional[str] = ..., detail: _Optional[str] = ..., model: _Optional[str] = ..., last_contact_unix_s: _Optional[float] = ..., interval_s: _Optional[float] = ..., edition: _Optional[int] = ..., polled: bool = ..., hold: _Optional[str] = ...) -> None: ...

class UnfollowRequest(_message.Message):
    __slots__ = ("address",)
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...

class UnfollowResponse(_message.Message):
    __slots__ = ("ended",)
    ENDED_FIELD_NUMBER: _ClassVar[int]
    ended: _containers.RepeatedCompositeFieldContainer[Following]
    def __init__(self, ended: _Optional[_Iterable[_Union[Following, _Mapping]]] = ...) -> None: ...

class Hardware(_message.Message):
    __slots__ = ("machine", "board", "soc", "os", "kernel", "cores", "cpu_features", "accelerators", "versions", "power_mode")
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    BOARD_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    OS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    CPU_FEATURES_FIELD_NUMBER: _ClassVar[int]
    ACCELERATORS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    POWER_MODE_FIELD_NUMBER: _ClassVar[int]
    machine: str
    board: str
    soc: str
    os: str
    kernel: str
    cores: _containers.RepeatedCompositeFieldContainer[CoreGroup]
    cpu_features: _containers.RepeatedScalarFieldContainer[str]
    accelerators: _containers.RepeatedCompositeFieldContainer[Accelerator]
    versions: _containers.ScalarMap[str, str]
    power_mode: str
    def __init__(self, machine: _Optional[str] = ..., board: _Optional[str] = ..., soc: _Optional[str] = ..., os: _Optional[str] = ..., kernel: _Optional[str] = ..., cores: _Optional[_Iterable[_Union[CoreGroup, _Mapping]]] = ..., cpu_features: _Optional[_Iterable[str]] = ..., accelerators: _Optional[_Iterable[_Union[Accelerator, _Mapping]]] = ..., versions: _Optional[_Mapping[str, str]] = ..., power_mode: _Optional[str] = ...) -> None: ...

class CoreGroup(_message.Message):
    __slots__ = ("name", "cores", "max_mhz")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    MAX_MHZ_FIELD_NUMBER: _ClassVar[int]
    name: str
    cores: _containers.RepeatedScalarFieldContainer[int]
    max_mhz: float
    def __init__(self, name: _Optional[str] = ..., cores: _Optional[_Iterable[int]] = ..., max_mhz: _Optional[float] = ...) -> None: ...

class Accelerator(_message.Message):
    __slots__ = ("source", "name", "memory_bytes", "architecture")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURE_FIELD_NUMBER: _ClassVar[int]
    source: str
    name: str
    memory_bytes: int
    architecture: str
    def __init__(self, source: _Optional[str] = ..., name: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., architecture: _Optional[str] = ...) -> None: ...

class Telemetry(_message.Message):
    __slots__ = ("readings", "conditions", "unread", "age_s")
    READINGS_FIELD_NUMBER: _ClassVar[int]
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    UNREAD_FIELD_NUMBER: _ClassVar[int]
    AGE_S_FIELD_NUMBER: _ClassVar[int]
    readings: _containers.RepeatedCompositeFieldContainer[Reading]
    conditions: _containers.RepeatedCompositeFieldContainer[Condition]
    unread: _containers.RepeatedCompositeFieldContainer[Unread]
    age_s: float
    def __init__(self, readings: _Optional[_Iterable[_Union[Reading, _Mapping]]] = ..., conditions: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ..., unread: _Optional[_Iterable[_Union[Unread, _Mapping]]] = ..., age_s: _Optional[float] = ...) -> None: ...

class Reading(_message.Message):
    __slots__ = ("kind", "source", "value")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    source: str
    value: float
    def __init__(self, kind: _Optional[str] = ..., source: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class Condition(_message.Message):
    __slots__ = ("kind", "source", "text", "now")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NOW_FIELD_NUMBER: _ClassVar[int]
    kind: str
    source: str
    text: str
    now: bool
    def __init__(self, kind: _Optional[str] = ..., source: _Optional[str] = ..., text: _Optional[str] = ..., now: bool = ...) -> None: ...

class Unread(_message.Message):
    __slots__ = ("kind", "source", "cause", "text")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    kind: str
    source: str
    cause: str
    text: str
    def __init__(self, kind: _Optional[str] = ..., source: _Optional[str] = ..., cause: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class LogRequest(_message.Message):
    __slots__ = ("lines", "model")
    LINES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    lines: int
    model: str
    def __init__(self, lines: _Optional[int] = ..., model: _Optional[str] = ...) -> None: ...

class LogLine(_message.Message):
    __slots__ = ("unix_s", "level", "model", "text")
    UNIX_S_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    unix_s: float
    level: str
    model: str
    text: str
    def __init__(self, unix_s: _Optional[float] = ..., level: _Optional[str] = ..., model: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class Log(_message.Message):
    __slots__ = ("lines",)
    LINES_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedCompositeFieldContainer[LogLine]
    def __init__(self, lines: _Optional[_Iterable[_Union[LogLine, _Mapping]]] = ...) -> None: ...

class NetworkRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Network(_message.Message):
    __slots__ = ("direct_address", "inference_address", "certificate", "authority", "metrics", "http_address", "client_socket")
    DIRECT_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    AUTHORITY_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    HTTP_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CLIENT_SOCKET_FIELD_NUMBER: _ClassVar[int]
    direct_address: str
    inference_address: str
    certificate: str
    authority: str
    metrics: Metrics
    http_address: str
    client_socket: str
    def __init__(self, direct_address: _Optional[str] = ..., inference_address: _Optional[str] = ..., certificate: _Optional[str] = ..., authority: _Optional[str] = ..., metrics: _Optional[_Union[Metrics, _Mapping]] = ..., http_address: _Optional[str] = ..., client_socket: _Optional[str] = ...) -> None: ...

class Metrics(_message.Message):
    __slots__ = ("address", "url", "authorization", "authority", "interval_s", "device", "groups")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    AUTHORIZATION_FIELD_NUMBER: _ClassVar[int]
    AUTHORITY_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_S_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    address: str
    url: str
    authorization: str
    authority: str
    interval_s: float
    device: str
    groups: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, address: _Optional[str] = ..., url: _Optional[str] = ..., authorization: _Optional[str] = ..., authority: _Optional[str] = ..., interval_s: _Optional[float] = ..., device: _Optional[str] = ..., groups: _Optional[_Iterable[str]] = ...) -> None: ...

class CertificateRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SigningRequest(_message.Message):
    __slots__ = ("request",)
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    request: str
    def __init__(self, request: _Optional[str] = ...) -> None: ...

class Revocations(_message.Message):
    __slots__ = ("serials",)
    SERIALS_FIELD_NUMBER: _ClassVar[int]
    serials: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, serials: _Optional[_Iterable[str]] = ...) -> None: ...
