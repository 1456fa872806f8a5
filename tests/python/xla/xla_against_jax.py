"""Random cases beside JAX. Not in the default run: install jax, and name this file to pytest."""

import jax
import numpy as np
import pytest
from jax import lax
from xla_cases import (
    COMPLEX,
    DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    assert_same,
    modes_of,
    pick,
    random_case,
)

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

SCATTERS = {
    None: lax.scatter,
    "sum": lax.scatter_add,
    "prod": lax.scatter_mul,
    "min": lax.scatter_min,
    "max": lax.scatter_max,
}


def cases(rng, dtype, count):
    """With each, its index and batching axes as JAX takes them: the index vector last."""
    for _ in range(count):
        # JAX narrows bounds to the index's type, and reads a large uint64 as negative.
        case = random_case(rng, dtype, index_types=INTEGERS[1:4], empty=0)
        dim = case.vector_dim
        is_implicit = dim == case.index.ndim
        index = case.index[..., None] if is_implicit else np.moveaxis(case.index, dim, -1)
        batching = tuple(axis - (axis > dim) for axis in case.index_batching)
        dims = case.window_dims, case.collapsed, case.start_map, case.operand_batching, batching
        yield case, index, dims


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scatter_agrees_with_jax(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for case, index, dims in cases(rng, dtype, 30):
        # Of several empty index vectors, XLA applies the last alone, or fails to compile.
        if not case.start_map and np.prod(index.shape[:-1]) > 1:
            continue
        mode, policy = pick(rng, modes_of(dtype)), pick(rng, ["drop", "clip"])
        is_arithmetic = mode in ("sum", "prod")
        # JAX rounds a half-precision result after every update.
        wide = np.float32 if dtype in HALVES and is_arithmetic else dtype
        # Nor does it add or multiply bool.
        as_bool = {"sum": "max", "prod": "min"}.get(mode, mode)
        theirs = SCATTERS[as_bool if dtype.kind == "b" else mode](
            case.operand.astype(wide),
            index,
            case.sequence.astype(wide),
            lax.ScatterDimensionNumbers(*dims),
            mode=policy,
        )
        with np.errstate(over="ignore"):
            expected = np.asarray(theirs).astype(dtype)
        actual = case.scatter(mode, out_of_bounds=policy)
        if is_arithmetic and dtype in FLOATS + COMPLEX:
            # XLA may fuse operations, and flushes subnormals.
            np.testing.assert_allclose(actual.astype(complex), expected.astype(complex), 1e-5, 1e-6)
        else:
            assert_same(actual, expected, (mode, policy, case))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_gather_agrees_with_jax(dtype):
    rng = np.random.default_rng(100 + DTYPES.index(dtype))
    for case, index, dims in cases(rng, dtype, 10):
        numbers = lax.GatherDimensionNumbers(*dims)
        theirs = lax.gather(case.operand, index, numbers, case.sizes, mode="clip")
        assert_same(case.gather(), np.asarray(theirs), case)
