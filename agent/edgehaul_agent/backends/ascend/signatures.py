"""The part of AscendCL's C interface that is used. An undeclared pointer would be cut to 32 bits."""

from __future__ import annotations

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_int8,
    c_int16,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

MAX_ITEMS = 128
ALL_INPUTS = c_size_t(-1).value
RUN_MODE_DEVICE = 0
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
HUGE_PAGES_FIRST = 0
# Not the numbering inside an .om file.
DTYPES = {
    0: "float32",
    1: "float16",
    2: "int8",
    3: "int32",
    4: "uint8",
    6: "int16",
    7: "uint16",
    8: "uint32",
    9: "int64",
    10: "uint64",
    11: "float64",
    12: "bool",
}


class Dims(Structure):
    _fields_ = (("name", c_char * MAX_ITEMS), ("count", c_size_t), ("sizes", c_int64 * MAX_ITEMS))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[: self.count])


class Batches(Structure):
    _fields_ = (("count", c_size_t), ("sizes", c_uint64 * MAX_ITEMS))


class Pairs(Structure):
    """Both aclmdlHW (height, width) and aclmdlIODimsRange (least, most), which are laid out alike."""

    _fields_ = (("count", c_size_t), ("pairs", c_int64 * 2 * MAX_ITEMS))

    @property
    def items(self) -> tuple[tuple[int, ...], ...]:
        return tuple(map(tuple, self.pairs[: self.count]))


_STATUS = _ENUM = c_int
_HANDLE, _SIZE, _MODEL = c_void_p, c_size_t, c_uint32

PROFILER: dict[str, tuple[Any, ...]] = {
    "aclprofInit": (_STATUS, c_char_p, _SIZE),
    "aclprofCreateConfig": (_HANDLE, POINTER(c_uint32), c_uint32, _ENUM, c_void_p, c_uint64),
    "aclprofStart": (_STATUS, _HANDLE),
    "aclprofStop": (_STATUS, _HANDLE),
    "aclprofDestroyConfig": (_STATUS, _HANDLE),
    "aclprofFinalize": (_STATUS,),
}
OPTIONAL = frozenset(["aclGetRecentErrMsg", "aclmdlGetInputDimsRange", *PROFILER])

# The result, then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "aclInit": (_STATUS, c_char_p),
    "aclFinalize": (_STATUS,),
    "aclGetRecentErrMsg": (c_char_p,),
    "aclrtGetVersion": (_STATUS, POINTER(c_int), POINTER(c_int), POINTER(c_int)),
    "aclrtGetSocName": (c_char_p,),
    "aclrtGetDeviceCount": (_STATUS, POINTER(c_uint32)),
    "aclrtSetDevice": (_STATUS, c_int),
    "aclrtResetDevice": (_STATUS, c_int),
    "aclrtGetRunMode": (_STATUS, POINTER(_ENUM)),
    "aclrtCreateContext": (_STATUS, POINTER(_HANDLE), c_int),
    "aclrtDestroyContext": (_STATUS, _HANDLE),
    "aclrtSetCurrentContext": (_STATUS, _HANDLE),
    "aclrtMalloc": (_STATUS, POINTER(c_void_p), _SIZE, _ENUM),
    "aclrtFree": (_STATUS, c_void_p),
    "aclrtMemcpy": (_STATUS, c_void_p, _SIZE, c_void_p, _SIZE, _ENUM),
    "aclrtMemset": (_STATUS, c_void_p, _SIZE, c_int, _SIZE),
    "aclmdlLoadFromFile": (_STATUS, c_char_p, POINTER(_MODEL)),
    "aclmdlUnload": (_STATUS, _MODEL),
    "aclmdlExecute": (_STATUS, _MODEL, _HANDLE, _HANDLE),
    "aclmdlCreateDesc": (_HANDLE,),
    "aclmdlDestroyDesc": (_STATUS, _HANDLE),
    "aclmdlGetDesc": (_STATUS, _HANDLE, _MODEL),
    "aclmdlGetNumInputs": (_SIZE, _HANDLE),
    "aclmdlGetNumOutputs": (_SIZE, _HANDLE),
    "aclmdlGetInputNameByIndex": (c_char_p, _HANDLE, _SIZE),
    "aclmdlGetInputSizeByIndex": (_SIZE, _HANDLE, _SIZE),
    "aclmdlGetOutputSizeByIndex": (_SIZE, _HANDLE, _SIZE),
    "aclmdlGetInputDataType": (_ENUM, _HANDLE, _SIZE),
    "aclmdlGetOutputDataType": (_ENUM, _HANDLE, _SIZE),
    "aclmdlGetInputDims": (_STATUS, _HANDLE, _SIZE, POINTER(Dims)),
    "aclmdlGetOutputDims": (_STATUS, _HANDLE, _SIZE, POINTER(Dims)),
    "aclmdlGetCurOutputDims": (_STATUS, _HANDLE, _SIZE, POINTER(Dims)),
    "aclmdlGetInputFormat": (_ENUM, _HANDLE, _SIZE),
    "aclmdlGetInputDimsRange": (_STATUS, _HANDLE, _SIZE, POINTER(Pairs)),
    "aclmdlCreateDataset": (_HANDLE,),
    "aclmdlDestroyDataset": (_STATUS, _HANDLE),
    "aclmdlAddDatasetBuffer": (_STATUS, _HANDLE, _HANDLE),
    "aclCreateDataBuffer": (_HANDLE, c_void_p, _SIZE),
    "aclDestroyDataBuffer": (_STATUS, _HANDLE),
    "aclUpdateDataBuffer": (_STATUS, _HANDLE, c_void_p, _SIZE),
    "aclGetDataBufferAddr": (c_void_p, _HANDLE),
    "aclmdlGetDynamicBatch": (_STATUS, _HANDLE, POINTER(Batches)),
    "aclmdlGetDynamicHW": (_STATUS, _HANDLE, _SIZE, POINTER(Pairs)),
    "aclmdlGetInputDynamicGearCount": (_STATUS, _HANDLE, _SIZE, POINTER(_SIZE)),
    "aclmdlGetInputDynamicDims": (_STATUS, _HANDLE, _SIZE, POINTER(Dims), _SIZE),
    "aclmdlSetDynamicBatchSize": (_STATUS, _MODEL, _HANDLE, _SIZE, c_uint64),
    "aclmdlSetDynamicHWSize": (_STATUS, _MODEL, _HANDLE, _SIZE, c_uint64, c_uint64),
    "aclmdlSetInputDynamicDims": (_STATUS, _MODEL, _HANDLE, _SIZE, POINTER(Dims)),
    "aclCreateTensorDesc": (_HANDLE, _ENUM, c_int, POINTER(c_int64), _ENUM),
    "aclDestroyTensorDesc": (None, _HANDLE),
    "aclmdlSetDatasetTensorDesc": (_STATUS, _HANDLE, _HANDLE, _SIZE),
    "aclmdlGetDatasetTensorDesc": (_HANDLE, _HANDLE, _SIZE),
    "aclGetTensorDescNumDims": (_SIZE, _HANDLE),
    "aclGetTensorDescDimV2": (_STATUS, _HANDLE, _SIZE, POINTER(c_int64)),
    "aclmdlCreateAIPP": (_HANDLE, c_uint64),
    "aclmdlDestroyAIPP": (_STATUS, _HANDLE),
    "aclmdlSetAIPPInputFormat": (_STATUS, _HANDLE, _ENUM),
    "aclmdlSetAIPPSrcImageSize": (_STATUS, _HANDLE, c_int, c_int),
    "aclmdlSetAIPPCscParams": (_STATUS, _HANDLE, c_int8, *[c_int16] * 9, *[c_uint8] * 6),
    "aclmdlSetAIPPRbuvSwapSwitch": (_STATUS, _HANDLE, c_int8),
    "aclmdlSetAIPPDtcPixelMean": (_STATUS, _HANDLE, *[c_int16] * 4, c_uint64),
    "aclmdlSetAIPPDtcPixelMin": (_STATUS, _HANDLE, *[c_float] * 4, c_uint64),
    "aclmdlSetAIPPPixelVarReci": (_STATUS, _HANDLE, *[c_float] * 4, c_uint64),
    "aclmdlSetAIPPByInputIndex": (_STATUS, _MODEL, _HANDLE, _SIZE, _HANDLE),
    **PROFILER,
}
