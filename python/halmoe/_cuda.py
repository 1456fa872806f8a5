"""Where halmoe's matmul gives way to PyTorch's on a device."""

#: Halide has no tensor cores, and our kernel reads an expert once for each of its rows. The L2
#: cache hides that up to about this many.
_MOST_ROWS_PER_EXPERT = 2


def are_groups_large(rows: int, experts: int) -> bool:
    return rows > _MOST_ROWS_PER_EXPERT * experts
