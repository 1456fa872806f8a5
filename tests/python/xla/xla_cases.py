"""Random valid arguments for the XLA operations, and the specification read element by element."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from reference import restrided

import halmoe

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
HALVES = [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [*HALVES, np.dtype("float32"), np.dtype("float64")]
COMPLEX = [np.dtype("complex64"), np.dtype("complex128")]
DTYPES = [np.dtype("bool"), *INTEGERS, *FLOATS, *COMPLEX]
MODES = [None, "sum", "prod", "min", "max"]


@dataclass(frozen=True)
class Case:
    """In terms that suit both operations: `sequence` is scatter's src, or gather's result."""

    operand: np.ndarray
    index: np.ndarray
    sequence: np.ndarray
    sizes: tuple
    window_dims: tuple
    collapsed: tuple
    start_map: tuple
    vector_dim: int
    operand_batching: tuple = ()
    index_batching: tuple = ()

    def scatter(self, mode, **options):
        return halmoe.xla_scatter(
            self.operand,
            self.index,
            self.sequence,
            self.window_dims,
            self.collapsed,
            self.start_map,
            reduce_mode=mode,
            index_vector_dim=self.vector_dim,
            input_batching_dims=self.operand_batching,
            scatter_indices_batching_dims=self.index_batching,
            **options,
        )

    def gather(self, **options):
        return halmoe.xla_gather(
            self.operand,
            self.index,
            self.sizes,
            self.window_dims,
            self.collapsed,
            self.start_map,
            index_vector_dim=self.vector_dim,
            operand_batching_dims=self.operand_batching,
            start_indices_batching_dims=self.index_batching,
            **options,
        )

    def restrided(self, rng):
        arrays = ("operand", "index", "sequence")
        return replace(self, **{name: restrided(rng, getattr(self, name)) for name in arrays})


def modes_of(dtype):
    return MODES[:3] if dtype in COMPLEX else MODES


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_values(rng, shape, dtype, specials=True):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype in COMPLEX:
        values = values + 1j * rng.standard_normal(shape)
    elif specials:
        special = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        values = np.where(rng.random(shape) < 0.15, special, values)
    return np.asarray(values).astype(dtype)


def _subset(rng, values, chance):
    return tuple(value for value in values if rng.random() < chance)


def _shuffled(rng, values):
    return tuple(values[i] for i in rng.permutation(len(values)))


def _starts(rng, shape, last, dtype, stray):
    """Mostly in [0, last]. With chance `stray`, just outside or at a limit of the type."""
    limits = np.iinfo(dtype)
    strays = [-2, -1, last + 1, last + 2, 2**32, limits.min, limits.max]
    strays = np.array([s for s in strays if limits.min <= s <= limits.max], dtype)
    inside = rng.integers(0, min(max(last, 0), limits.max), shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < stray, rng.choice(strays, shape), inside)


def random_case(rng, dtype, *, index_types=INTEGERS, empty=0.03, stray=0.15):
    def size(most):
        return 0 if rng.random() < empty else int(rng.integers(1, most + 1))

    shape = [size(5) for _ in range(rng.integers(5))]
    axes = range(len(shape))
    batching = _subset(rng, axes, 0.2)
    free = [axis for axis in axes if axis not in batching]
    if free and rng.random() < 0.4:
        # Long enough for vectors, and for windows to lie far apart.
        shape[pick(rng, free)] = size(pick(rng, [40, 400]))
    collapsed = _subset(rng, free, 0.4)
    start_map = _shuffled(rng, _subset(rng, free, 0.65))
    kept = [axis for axis in free if axis not in collapsed]
    sizes = [min(size(pick(rng, [3, 40])) if a in kept else 1, shape[a]) for a in axes]

    partners = _shuffled(rng, [*batching, *[None] * rng.integers(3)])
    batch = [size(4) if axis is None else shape[axis] for axis in partners]
    index_type = pick(rng, index_types)
    vector_dim = int(rng.integers(len(batch) + 1))
    columns = [_starts(rng, batch, shape[a] - sizes[a], index_type, stray) for a in start_map]
    index = np.moveaxis(np.array(columns, index_type).reshape(len(columns), *batch), 0, vector_dim)
    index = np.array(index, order="C")
    if len(start_map) == 1 and rng.random() < 0.5:
        index, vector_dim = index.reshape(batch), len(batch)
    positions = [partners.index(axis) for axis in batching]

    window_dims = sorted(_shuffled(rng, range(len(batch) + len(kept)))[: len(kept)])
    sequence_shape = list(batch)
    for position, axis in zip(window_dims, kept, strict=True):
        sequence_shape.insert(position, sizes[axis])
    return Case(
        operand=random_values(rng, shape, dtype),
        index=index,
        sequence=random_values(rng, sequence_shape, dtype),
        sizes=tuple(sizes),
        window_dims=tuple(window_dims),
        collapsed=collapsed,
        start_map=start_map,
        vector_dim=vector_dim,
        operand_batching=batching,
        index_batching=tuple(p + (p >= vector_dim) for p in positions),
    )


def _windows(case):
    """The sizes of a window on every axis, and each batch position with its start, in order."""
    left_out = case.collapsed + case.operand_batching
    sizes = [1 if axis in left_out else size for axis, size in enumerate(case.sizes)]
    is_explicit = case.vector_dim < case.index.ndim
    vectors = np.moveaxis(case.index, case.vector_dim, -1) if is_explicit else case.index[..., None]
    starts = []
    for batch in np.ndindex(vectors.shape[:-1]):
        start = [0] * case.operand.ndim
        for axis, value in zip(case.start_map, vectors[batch].tolist(), strict=True):
            start[axis] = value
        for axis, source in zip(case.operand_batching, case.index_batching, strict=True):
            start[axis] = batch[source - (source > case.vector_dim)]
        starts.append((batch, start))
    return sizes, starts


def is_out_of_bounds(case):
    sizes, starts = _windows(case)
    shape = case.operand.shape
    return (case.operand.size == 0 and case.sequence.size > 0) or any(
        not 0 <= start[axis] <= shape[axis] - sizes[axis]
        for _, start in starts
        for axis in case.start_map
    )


def _elements(case, out_of_bounds):
    """Pairs of operand and sequence coordinates, in the order of the index vectors."""
    sizes, starts = _windows(case)
    shape = case.operand.shape
    kept = [a for a in range(len(shape)) if a not in case.collapsed + case.operand_batching]
    for batch, start in starts:
        fitted = [min(max(s, 0), n - w) for s, n, w in zip(start, shape, sizes, strict=True)]
        if out_of_bounds == "drop" and fitted != start:
            continue
        corner = fitted if out_of_bounds == "clip" else start
        for within in np.ndindex(*sizes):
            at = tuple(c + w for c, w in zip(corner, within, strict=True))
            position = list(batch)
            for dim, axis in zip(case.window_dims, kept, strict=True):
                position.insert(dim, within[axis])
            if all(0 <= i < n for i, n in zip(at, shape, strict=True)):
                yield at, tuple(position)


def _combined(mode, old, update):
    if mode is None:
        return update
    if mode == "sum":
        return old + update
    if mode == "prod" and old.dtype in COMPLEX:
        # Spelled out, since NumPy may fuse these.
        a, b, c, d = old.real, old.imag, update.real, update.imag
        return complex(a * c - b * d, a * d + b * c)
    if mode == "prod":
        return old * update
    if old != old or update != update:
        return np.nan
    return (min if mode == "min" else max)(old, update, key=lambda x: (x, not np.signbit(x)))


def reference_scatter(case, mode, out_of_bounds):
    dtype = case.operand.dtype
    wide = np.float32 if dtype in HALVES else dtype
    result, updates = case.operand.astype(wide), case.sequence.astype(wide)
    with np.errstate(all="ignore"):
        for at, position in _elements(case, out_of_bounds):
            result[at] = _combined(mode, result[at], updates[position])
        return result.astype(dtype)


def reference_gather(case):
    result = np.empty_like(case.sequence)
    for at, position in _elements(case, "clip"):
        result[position] = case.operand[at]
    return result


def assert_same(actual, expected, note=None):
    """The same bits, but that any NaN stands for any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if expected.dtype in FLOATS:
        actual, expected = (a.astype(np.float64) for a in (actual, expected))
        actual, expected = (np.where(np.isnan(a), np.nan, a) for a in (actual, expected))
    assert actual.tobytes() == expected.tobytes(), (note, actual, expected)
