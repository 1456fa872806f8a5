"""A script that offers back ends to a program's ggml, and prints what happened as JSON.

It has a process of its own, without halmoe or NumPy, so that ggml brings the C++ library that it
needs. Its arguments are ggml's libraries, `--`, and the back ends.
"""

import ctypes
import json
import os
import sys
from typing import Any

_GPU, _INTEGRATED_GPU = 1, 2


def _probe(libraries: list[str], back_ends: list[str]) -> dict[str, Any]:
    for library in libraries:
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)

    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(ctypes.CDLL(None), f"ggml_backend_{name}")
        function.restype = result
        return function(*arguments)

    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    devices = [pointer(call("dev_get", pointer, size(i))) for i in range(call("dev_count", size))]
    discrete, integrated = (
        [device for device in devices if call("dev_type", ctypes.c_int, device) == kind]
        for kind in (_GPU, _INTEGRATED_GPU)
    )
    gpus = discrete or integrated  # As llama.cpp chooses.
    # Two registries, such as CUDA's and Vulkan's, may list one card.
    is_unambiguous = len({call("dev_backend_reg", pointer, gpu) for gpu in gpus}) == 1
    return {
        "has_linked_back_ends": bool(devices),
        "gpus": [call("dev_name", ctypes.c_char_p, g).decode() for g in gpus if is_unambiguous],
        "back_end": next((b for b in back_ends if call("load", pointer, os.fsencode(b))), None),
    }


if __name__ == "__main__":
    split = sys.argv.index("--")
    print(f"\n{json.dumps(_probe(sys.argv[1:split], sys.argv[split + 1 :]))}")
