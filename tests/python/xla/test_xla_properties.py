"""Seeded random cases against the specification, and large ones at several thread counts."""

from dataclasses import replace

import numpy as np
import pytest
from reference import restrided
from xla_cases import (
    DTYPES,
    HALVES,
    Case,
    assert_same,
    is_out_of_bounds,
    modes_of,
    pick,
    random_case,
    random_values,
    reference_gather,
    reference_scatter,
)

import halmoe


def small_cases(rng, dtype, count):
    while count > 0:
        case = random_case(rng, dtype, stray=pick(rng, [0, 0.15, 0.4]))
        if case.sequence.size <= 1500:
            count -= 1
            yield case.restrided(rng) if rng.random() < 0.5 else case


def hints(rng, *names):
    return {name: rng.random() < 0.5 for name in names}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scatter_follows_the_specification(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for case in small_cases(rng, dtype, 1500 if dtype in HALVES else 500):
        mode = pick(rng, modes_of(dtype))
        policy = pick(rng, ["drop", "drop_elements", "clip", "error"])
        out = pick(rng, [None, case.operand, restrided(rng, np.zeros_like(case.operand))])
        options = {"out_of_bounds": policy, **hints(rng, "indices_are_sorted", "unique_indices")}
        if policy == "error" and is_out_of_bounds(case):
            before = case.operand.copy()
            with pytest.raises(IndexError, match="xla_scatter: "):
                case.scatter(mode, out=case.operand, **options)
            assert_same(case.operand, before)
        else:
            expected = reference_scatter(case, mode, policy)
            assert_same(case.scatter(mode, out=out, **options), expected, (mode, policy, case))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_gather_follows_the_specification(dtype):
    rng = np.random.default_rng(100 + DTYPES.index(dtype))
    for case in small_cases(rng, dtype, 200):
        policy = pick(rng, ["clip", "error"])
        out = pick(rng, [None, case.sequence])
        options = {"out_of_bounds": policy, "out": out, **hints(rng, "indices_are_sorted")}
        if case.operand.size == 0 and case.sequence.size > 0:
            with pytest.raises(ValueError, match="no element"):
                case.gather(**options)
        elif policy == "error" and is_out_of_bounds(case):
            with pytest.raises(IndexError, match="xla_gather: index"):
                case.gather(**options)
        else:
            assert_same(case.gather(**options), reference_gather(case), (policy, case))


def test_the_cases_cover_what_the_public_set_lacks():
    cases = list(small_cases(np.random.default_rng(0), np.dtype("float32"), 500))
    traits = {
        "negative index": lambda c: (c.index < 0).any(),
        "partly outside": lambda c: (
            reference_scatter(c, None, "drop").tobytes()
            != reference_scatter(c, None, "drop_elements").tobytes()
        ),
        "implicit vector": lambda c: c.vector_dim == c.index.ndim,
        "inner vector": lambda c: c.vector_dim < c.index.ndim - 1,
        "permuted map": lambda c: list(c.start_map) != sorted(c.start_map),
        "permuted batching": lambda c: list(c.index_batching) != sorted(c.index_batching),
        "NaN": lambda c: np.isnan(c.sequence).any(),
        "empty operand": lambda c: c.operand.size == 0,
        "empty sequence": lambda c: c.sequence.size == 0,
    }
    for name, has_trait in traits.items():
        assert sum(map(has_trait, cases)) >= 5, name
    assert len({case.index.dtype for case in cases}) == 8


# Each is shared among cores in another way: operand shape, window, indexed axes, index vectors.
LARGE = {
    "scalars": ((5000,), (1,), (0,), 60_000),
    "coordinates": ((90, 70), (1, 1), (1, 0), 60_000),
    "rows": ((300, 70), (1, 70), (0,), 5000),
    "wide rows": ((5, 20_000), (1, 19_999), (0,), 20),
    "columns": ((600, 40), (600, 1), (1,), 600),
    "overlap-add": ((9000,), (400,), (0,), 900),
    "patches": ((120, 130), (9, 20), (0, 1), 2000),
    "sparse rows": ((4000, 300), (1, 300), (0,), 1200),
    "sparse overlaps": ((8, 150_000), (1, 2000), (0, 1), 300),
    "sparse patches": ((700, 3000), (20, 300), (0, 1), 200),
    "sparse cubes": ((12, 300, 400), (5, 9, 3), (2, 0, 1), 700),
    "runs in pieces": ((2**20 + 2**18,), (2**20 + 5,), (0,), 3),
}


def large_case(rng, name, dtype):
    shape, sizes, start_map, count = LARGE[name]
    starts = [rng.integers(-2, shape[axis] - sizes[axis] + 3, count) for axis in start_map]
    return Case(
        operand=random_values(rng, shape, dtype, specials=False),
        index=np.stack(starts, axis=1),
        sequence=random_values(rng, (count, *sizes), dtype, specials=False),
        sizes=sizes,
        window_dims=tuple(range(1, len(shape) + 1)),
        collapsed=(),
        start_map=start_map,
        vector_dim=1,
    )


def flat_targets(case, policy):
    """Each sequence element's place in the flattened operand, and whether it is kept."""
    count, shape = len(case.index), case.operand.shape
    targets, kept = np.zeros(case.sequence.shape, int), np.ones(case.sequence.shape, bool)
    for axis, within in enumerate(np.indices(case.sizes, sparse=True)):
        is_indexed = axis in case.start_map
        start = case.index[:, case.start_map.index(axis)] if is_indexed else np.zeros(count, int)
        start = start.reshape(count, *[1] * len(shape))
        fitted = start.clip(0, shape[axis] - case.sizes[axis])
        at = (fitted if policy == "clip" else start) + within
        kept &= fitted == start if policy == "drop" else (at >= 0) & (at < shape[axis])
        targets = targets * shape[axis] + at
    return targets, kept


@pytest.fixture
def thread_counts():
    def each():
        for threads in (1, 2, 3, 7):
            halmoe.set_num_threads(threads)
            yield threads

    before = halmoe.get_num_threads()
    yield each
    halmoe.set_num_threads(before)


@pytest.mark.parametrize("dtype", [np.dtype("float32"), HALVES[1], np.dtype("complex64")], ids=str)
@pytest.mark.parametrize("name", LARGE)
def test_large_calls_keep_their_order_at_every_thread_count(name, dtype, thread_counts):
    case = large_case(np.random.default_rng(1), name, dtype)
    wide = np.float32 if dtype in HALVES else dtype
    for policy in ("drop", "drop_elements", "clip"):
        targets, kept = flat_targets(case, policy)
        expected = case.operand.astype(wide)
        np.add.at(expected.reshape(-1), targets[kept], case.sequence[kept].astype(wide))
        for threads in thread_counts():
            actual = case.scatter("sum", out_of_bounds=policy)
            assert actual.tobytes() == expected.astype(dtype).tobytes(), (policy, threads)
    for threads in thread_counts():
        assert case.gather().tobytes() == case.operand.reshape(-1)[targets].tobytes(), threads


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("policy", ["drop", "clip"])
def test_scalar_sums_judge_indices_at_their_full_width(index_type, policy):
    rng = np.random.default_rng(5)
    limits = np.iinfo(index_type)
    starts = np.array([limits.min, -1, 0, 3, 6, 7, limits.max, min(2**32 + 1, limits.max)])
    index = rng.choice(starts, (2, 150, 1)).astype(index_type)
    operand, updates = rng.random((2, 7), np.float32), rng.random((2, 150), np.float32)
    case = Case(operand, index, updates, (1, 1), (), (1,), (1,), 2, (0,), (0,))
    assert_same(case.scatter("sum", out_of_bounds=policy), reference_scatter(case, "sum", policy))


@pytest.mark.parametrize("dtype", [np.dtype("float32"), HALVES[0]], ids=str)
@pytest.mark.parametrize("rows", [30, 3000])
def test_batches_are_shared_among_cores(dtype, rows, thread_counts):
    rng = np.random.default_rng(2)
    one = Case(*[None] * 3, (1, 64), (1,), (0,), (0,), 1)
    operand = random_values(rng, (12, rows, 64), dtype)
    index = rng.integers(-1, rows + 1, (500, 12, 1))
    updates = random_values(rng, (500, 12, 64), dtype)
    parts = [
        replace(one, operand=operand[b], index=index[:, b], sequence=updates[:, b])
        for b in range(12)
    ]
    batched = Case(operand, index, updates, (1, 1, 64), (2,), (1,), (1,), 2, (0,), (1,))
    for _ in thread_counts():
        assert_same(batched.scatter("sum"), np.stack([part.scatter("sum") for part in parts]))
        assert_same(batched.gather(), np.stack([part.gather() for part in parts], axis=1))
