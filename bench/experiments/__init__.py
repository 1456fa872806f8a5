"""The parts of bench/schedule.py."""

import os

# The experiments are on vector kernels, which a matrix unit would leave without work.
if os.environ.get("HALMOE_ISA", "") in ("", "amx", "avx512_bf16", "avx512_vnni"):
    os.environ["HALMOE_ISA"] = "avx512"
