"""The part of Rockchip's C interface that the back end uses, for ctypes."""

from __future__ import annotations

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_int8,
    c_int32,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

ContextHandle: Any = c_uint64 if sizeof(c_void_p) == 8 else c_uint32

COLLECT_LAYER_TIMES = 0x8
QUERY_COUNTS, QUERY_INPUT, QUERY_OUTPUT, QUERY_LAYER_TIMES = range(4)
NHWC = 1
TYPES = ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")
"""In the order of the runtime's numbers."""
MAX_NAME_BYTES = 255


class TensorCounts(Structure):
    _fields_ = (("n_input", c_uint32), ("n_output", c_uint32))


class TensorAttributes(Structure):
    _fields_ = (
        ("index", c_uint32),
        ("n_dims", c_uint32),
        ("dims", c_uint32 * 16),
        ("name", c_char * (MAX_NAME_BYTES + 1)),
        ("n_elems", c_uint32),
        ("size", c_uint32),
        ("fmt", c_int),
        ("type", c_int),
        ("qnt_type", c_int),
        ("fl", c_int8),
        ("zp", c_int32),
        ("scale", c_float),
        ("w_stride", c_uint32),
        ("size_with_stride", c_uint32),
        ("pass_through", c_uint8),
        ("h_stride", c_uint32),
    )


class LayerTimesText(Structure):
    _fields_ = (("perf_data", c_void_p), ("data_len", c_uint64))


class InputBuffer(Structure):
    _fields_ = (
        ("index", c_uint32),
        ("buf", c_void_p),
        ("size", c_uint32),
        ("pass_through", c_uint8),
        ("type", c_int),
        ("fmt", c_int),
    )


class OutputBuffer(Structure):
    _fields_ = (
        ("want_float", c_uint8),
        ("is_prealloc", c_uint8),
        ("index", c_uint32),
        ("buf", c_void_p),
        ("size", c_uint32),
    )


ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "rknn_init": (POINTER(ContextHandle), c_char_p, c_uint32, c_uint32, c_void_p),
    "rknn_dup_context": (POINTER(ContextHandle), POINTER(ContextHandle)),
    "rknn_destroy": (ContextHandle,),
    "rknn_query": (ContextHandle, c_int, c_void_p, c_uint32),
    "rknn_set_core_mask": (ContextHandle, c_int),
    "rknn_inputs_set": (ContextHandle, c_uint32, POINTER(InputBuffer)),
    "rknn_run": (ContextHandle, c_void_p),
    "rknn_outputs_get": (ContextHandle, c_uint32, POINTER(OutputBuffer), c_void_p),
    "rknn_outputs_release": (ContextHandle, c_uint32, POINTER(OutputBuffer)),
}
"""Each function returns 0, or a negative error code."""
