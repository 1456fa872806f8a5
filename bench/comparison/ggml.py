"""The parts of ggml's C interface that the peer needs, from the llama-cpp-python package."""

import ctypes
import importlib.util
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

TYPES = {
    **{"f32": 0, "f16": 1, "bf16": 30, "i32": 26},
    **{"q8_0": 8, "q4_0": 2, "mxfp4": 39, "q4_k": 12, "q5_k": 13, "q6_k": 14},
    **{"q4_1": 3, "q5_0": 6, "q5_1": 7, "q2_k": 10, "q3_k": 11, "iq4_nl": 20, "iq4_xs": 23},
    **{"iq3_s": 21, "iq3_xxs": 18, "iq2_s": 22, "iq2_xs": 17, "iq2_xxs": 16},
    **{"iq1_m": 29, "iq1_s": 19},
}


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_P = c_void_p
#: Each function's result, then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "init": (_P, InitParams),
    "free": (None, _P),
    "quantize_requires_imatrix": (c_bool, c_int),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_chunk": (c_size_t, c_int, _P, _P, c_int64, c_int64, c_int64, _P),
    "new_tensor_3d": (_P, _P, c_int, c_int64, c_int64, c_int64),
    "view_2d": (_P, _P, _P, c_int64, c_int64, c_size_t, c_size_t),
    "mul_mat_id": (_P, _P, _P, _P, _P),
    "swiglu": (_P, _P, _P),
    "mul": (_P, _P, _P, _P),
    "add": (_P, _P, _P, _P),
    "set_input": (None, _P),
    "set_output": (None, _P),
    "get_data": (_P, _P),
    "new_graph": (_P, _P),
    "build_forward_expand": (None, _P, _P),
    "gallocr_new": (_P, _P),
    "gallocr_alloc_graph": (c_bool, _P, _P),
    "gallocr_free": (None, _P),
    "threadpool_params_init": (None, _P, c_int),
    "threadpool_new": (_P, _P),
    "backend_cpu_init": (_P,),
    "backend_cpu_reg": (_P,),
    "backend_cpu_set_n_threads": (None, _P, c_int),
    "backend_cpu_set_threadpool": (None, _P, _P),
    "backend_cpu_buffer_type": (_P,),
    "backend_cpu_buffer_from_ptr": (_P, _P, c_size_t),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_buft_name": (c_char_p, _P),
    "backend_buft_alloc_buffer": (_P, _P, c_size_t),
    "backend_buffer_get_base": (_P, _P),
    "backend_buffer_free": (None, _P),
    "backend_tensor_alloc": (c_int, _P, _P, _P),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "backend_supports_op": (c_bool, _P, _P),
    "backend_graph_plan_create": (_P, _P, _P),
    "backend_graph_plan_compute": (c_int, _P, _P),
    "backend_graph_plan_free": (None, _P, _P),
}


@cache
def library() -> Any:
    """libggml-cpu, or None if the package is not installed."""
    package = importlib.util.find_spec("llama_cpp")
    if package is None or package.origin is None:
        return None
    folder = Path(package.origin).parent / "lib"
    ctypes.CDLL(str(folder / "libggml-base.so"))
    loaded = ctypes.CDLL(str(folder / "libggml-cpu.so"))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def quantize(values: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Each float32 row's blocks, and their values, both as ggml has them."""
    lib = library()
    rows, columns = values.shape
    blocks = np.empty((rows, lib.ggml_row_size(TYPES[kind], columns)), np.uint8)
    importance = np.ones(columns, np.float32)
    weighed = importance.ctypes if lib.ggml_quantize_requires_imatrix(TYPES[kind]) else None
    lib.ggml_quantize_chunk(TYPES[kind], values.ctypes, blocks.ctypes, 0, rows, columns, weighed)
    decoded = np.empty_like(values)
    dequantize = getattr(lib, f"dequantize_row_{kind.replace('_k', '_K')}")
    dequantize(blocks.ctypes, decoded.ctypes, c_int64(values.size))
    return blocks, decoded


def repacking_buffer_type() -> int | None:
    lib = library()
    address = lib.ggml_backend_reg_get_proc_address(
        lib.ggml_backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts"
    )
    for buffer_type in ctypes.CFUNCTYPE(ctypes.POINTER(_P), _P)(address)(None):
        if buffer_type is None or lib.ggml_backend_buft_name(buffer_type) == b"CPU_REPACK":
            return buffer_type
    return None
