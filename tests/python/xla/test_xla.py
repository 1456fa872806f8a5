"""The XLA operations' checks, their memory, and the manual's examples."""

import doctest
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from xla_cases import HALVES, Case, random_case

import halmoe

VALID = Case(
    operand=np.zeros((2, 3, 5, 6, 7, 8), np.float32),
    index=np.zeros((3, 2, 2, 4), np.int32),
    sequence=np.ones((3, 2, 4, 2, 3), np.float32),
    sizes=(1, 1, 1, 1, 2, 3),
    window_dims=(3, 4),
    collapsed=(2, 3),
    start_map=(4, 2),
    vector_dim=1,
    operand_batching=(0, 1),
    index_batching=(2, 0),
)

# What scatter and gather call each field.
NAMES = {
    "window_dims": ("update_window_dims", "offset_dims"),
    "collapsed": ("inserted_window_dims", "collapsed_slice_dims"),
    "start_map": ("scattered_dims_to_operand_dims", "start_index_map"),
    "vector_dim": ("index_vector_dim", "index_vector_dim"),
    "operand_batching": ("input_batching_dims", "operand_batching_dims"),
    "index_batching": ("scatter_indices_batching_dims", "start_indices_batching_dims"),
}

# The specification's number for scatter and for gather, the change, and the reason given.
BROKEN = [
    ("C2 C1", "collapsed", (2,), "have 5 entries together"),
    ("C7 C4", "window_dims", (3, 3), "must not repeat"),
    ("C7 C4", "window_dims", (4, 3), "must be sorted"),
    ("C8 C5", "window_dims", (3, 5), "has 5 axes"),
    ("C8 C5", "window_dims", (-1, 3), "has 5 axes"),
    ("C9 C6", "collapsed", (2, 2), "must not repeat"),
    ("C9 C6", "collapsed", (1, 2), "must not share"),
    ("C9 C6", "operand_batching", (0, 0), "must not repeat"),
    ("C10 C7", "collapsed", (3, 2), "must be sorted"),
    ("C11 C8", "collapsed", (2, 6), "has 6 axes"),
    ("C11 C8", "collapsed", (-1, 2), "has 6 axes"),
    ("C12 C10", "operand_batching", (1, 0), "must be sorted"),
    ("C13 C11", "operand_batching", (0, 6), "has 6 axes"),
    ("C14 C13", "index_batching", (2, 2), "must not repeat"),
    ("C15 C14", "index_batching", (2, 4), "index has 4 axes"),
    ("C16 C15", "index_batching", (1, 0), "must not hold index_vector_dim"),
    ("C17 C16", "index_batching", (2,), "equally long"),
    ("C18 C17", "index_batching", (2, 3), "sizes differ"),
    ("C19 C3", "start_map", (4,), "must have 2 entries"),
    ("C20 C18", "start_map", (4, 4), "must not repeat"),
    ("C20 C18", "start_map", (4, 0), "must not share"),
    ("C21 C19", "start_map", (4, 6), "has 6 axes"),
    ("C21 C19", "start_map", (4, 2**32), "has 6 axes"),
    ("C22 C2", "vector_dim", 5, "from 0 to 4"),
    ("C22 C2", "vector_dim", -1, "from 0 to 4"),
]


def assert_refused(operation, case, error, *texts, out=None, **options):
    if out is None:
        out = np.full_like(VALID.operand if operation == "scatter" else VALID.sequence, 7)
    before = out.copy()
    if operation == "scatter":
        options.setdefault("mode", None)
    with pytest.raises(error, match=f"^xla_{operation}: ") as raised:
        getattr(case, operation)(out=out, **options)
    assert all(text in str(raised.value) for text in texts), raised.value
    assert np.array_equal(out, before)


def test_the_case_that_others_break_is_valid():
    assert VALID.scatter("sum").sum() == VALID.sequence.size
    assert VALID.gather().shape == VALID.sequence.shape


@pytest.mark.parametrize(("constraints", "field", "value", "reason"), BROKEN)
def test_each_shared_constraint_is_checked(constraints, field, value, reason):
    for operation, name in zip(("scatter", "gather"), NAMES[field], strict=True):
        assert_refused(operation, replace(VALID, **{field: value}), ValueError, name, reason)


def test_random_cases_are_refused_with_one_list_broken():
    rng = np.random.default_rng(3)
    for _ in range(200):
        case = random_case(rng, np.dtype("int16"), empty=0)
        for field in NAMES.keys() - {"vector_dim"}:
            axes = getattr(case, field)
            broken = [(*axes, 0), (*axes[:-1], -1), (*axes[:-1], 16)]
            broken += [axes[:-1]] if axes else []
            if len(axes) > 1:
                broken.append((axes[1], *axes[1:]))
                broken += [] if field in ("start_map", "index_batching") else [axes[::-1]]
            for value in broken:
                changed = replace(case, **{field: value})
                assert_refused("scatter", changed, ValueError, out=case.operand.copy())
                assert_refused("gather", changed, ValueError, out=case.sequence)


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ((3, 2, 4, 2), "an axis for each"),
        ((3, 2, 5, 2, 3), "need [3, 2, 4, 2, 3]"),
        ((3, 2, 4, 8, 3), "window axis 3 must fit axis 4 of dst"),
    ],
)
def test_scatter_checks_the_shape_of_src(shape, reason):
    case = replace(VALID, sequence=np.ones(shape, np.float32))
    assert_refused("scatter", case, ValueError, "src has shape", reason)


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ((1, 1, 2, 1, 2, 3), "at most 1 on collapsed_slice_dims"),
        ((2, 1, 1, 1, 2, 3), "at most 1 on operand_batching_dims"),
        ((1, 1, 1, 1, 2), "src has 6 axes"),
        ((1, 1, 1, 1, 8, 3), "between 0 and"),
        ((1, 1, 1, 1, -1, 3), "between 0 and"),
    ],
)
def test_gather_checks_slice_sizes(sizes, reason):
    assert_refused("gather", replace(VALID, sizes=sizes), ValueError, "slice_sizes", reason)


@pytest.mark.parametrize("operation", ["scatter", "gather"])
def test_other_arguments_are_checked(operation):
    good = VALID.operand if operation == "scatter" else VALID.sequence
    assert_refused(operation, VALID, ValueError, "out has shape", out=good[1:].copy())
    assert_refused(operation, VALID, TypeError, "out is float64", out=good.astype(float))
    assert_refused(operation, VALID, ValueError, "out_of_bounds", out_of_bounds="wrap")
    assert_refused(operation, replace(VALID, index=VALID.index * 1.0), TypeError, "index is float")
    assert_refused(operation, replace(VALID, collapsed=2), TypeError, "sequence of integers")
    assert_refused(operation, replace(VALID, collapsed=(2, 3.0)), TypeError, "[1] is 3.0")
    assert_refused(operation, replace(VALID, collapsed=range(17)), ValueError, "more than 16")
    deep = Case(np.zeros((1,) * 9), np.zeros((1,) * 9, int), good, (1,) * 9, range(9), (), (0,), 8)
    assert_refused(operation, deep, ValueError, "17 axes")
    index = VALID.index.copy()
    index[2, 1, 0, 3] = 5
    text = "index[2, 1, 0, 3] is 5, but a window of 1 must fit the 5 entries"
    assert_refused(operation, replace(VALID, index=index), IndexError, text, out_of_bounds="error")


def test_types_and_modes_are_checked():
    doubles = replace(VALID, sequence=VALID.sequence.astype(float))
    assert_refused("scatter", doubles, TypeError, "src is float64, but dst is float32")
    assert_refused("scatter", VALID, ValueError, "reduce_mode", mode="mean")
    assert_refused("gather", VALID, ValueError, "out_of_bounds", out_of_bounds="drop")
    pairs = replace(VALID, operand=VALID.operand + 0j, sequence=VALID.sequence + 0j)
    for mode in ("min", "max"):
        assert_refused("scatter", pairs, TypeError, f"reduce_mode {mode}", mode=mode)


def test_out_may_be_dst_but_overlap_nothing_else():
    memory = np.arange(9)
    case = Case(memory[:4], np.array([1]), np.array([7]), (1,), (), (0,), (0,), 1)
    for out in (memory[1:5], memory[3::-1]):
        assert_refused("scatter", case, ValueError, "out overlaps dst", out=out)
    for field, name in (("sequence", "src"), ("index", "index")):
        aliased = replace(case, **{field: memory[1:2]})
        assert_refused("scatter", aliased, ValueError, f"out overlaps {name}", out=case.operand)
    assert_refused("gather", case, ValueError, "out overlaps src", out=memory[:1])
    assert case.scatter(None, out=case.operand) is case.operand
    assert memory[:5].tolist() == [0, 7, 2, 3, 4]


def test_torch_tensors_give_torch_tensors():
    table, ids = torch.randn(9, 20).bfloat16(), torch.randint(9, (30, 1))
    rows = halmoe.xla_gather(table, ids, table[:1].shape, [1], [0], [0])
    assert torch.equal(rows, table[ids[:, 0]])
    summed = halmoe.xla_scatter(table, ids, rows, [1], [0], [0], reduce_mode="sum")
    assert torch.equal(summed, table.float().index_add(0, ids[:, 0], rows.float()).bfloat16())


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_precision_sums_keep_the_bits_of_other_elements(dtype):
    every_value = np.arange(2**16, dtype=np.uint16)
    index, ones = np.zeros((4096, 1), int), np.ones(4096, dtype)
    out = halmoe.xla_scatter(
        every_value.view(dtype), index, ones, (), (0,), (0,), False, False, "sum"
    )
    assert out[0] == 4096
    assert np.array_equal(out.view(np.uint16)[1:], every_value[1:])


@pytest.mark.parametrize("dtype", [np.dtype("float32"), *HALVES], ids=str)
def test_workspace_is_at_most_an_accumulator_of_the_touched_part(dtype):
    rng = np.random.default_rng(4)
    index = np.array([[0], [999], [500], [999]])
    updates = rng.random((4, 2000)).astype(dtype)
    case = Case(np.zeros((1000, 2000), dtype), index, updates, (1, 2000), (1,), (0,), (0,), 1)
    case = case.restrided(rng)
    halmoe.release_workspace()
    case.gather(out=np.empty_like(updates, order="F"))
    for mode in (None, "min", "max"):
        case.scatter(mode)
    assert halmoe.workspace_bytes() == 0
    case.scatter("sum")
    assert halmoe.workspace_bytes() <= (
        4 * updates.size + 24 * len(index) if dtype in HALVES else 0
    )


def test_patches_need_no_accumulator_for_the_gaps_between_their_rows():
    index = np.array([[0, 0], [10, 20], [1900, 1000]])
    patches = np.ones((3, 32, 32), HALVES[0])
    case = Case(np.zeros((2000, 2000), HALVES[0]), index, patches, (32, 32), (1, 2), (), (0, 1), 1)
    halmoe.release_workspace()
    assert case.scatter("sum")[10:32, 20:32].min() == 2
    assert halmoe.workspace_bytes() <= 4 * patches.size + 24 * 3 * 32


def test_the_manual_s_examples():
    page = Path(__file__).parents[3] / "docs" / "xla.md"
    blocks = re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, str(page), 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted > 20
    assert results.failed == 0


@pytest.mark.parametrize("rows", [5, 8, 21])
def test_columns_of_a_matrix(rows):
    """Their elements lie far apart, so they are moved a band of rows at a time."""
    rng = np.random.default_rng(0)
    table, updates = rng.integers(9, size=(rows, 40)), rng.integers(9, size=(rows, 700))
    picks, dims = rng.integers(40, size=700), ((0,), (1,), (1,))
    assert np.array_equal(
        halmoe.xla_gather(table, picks[:, None], (rows, 1), *dims), table[:, picks]
    )
    replaced, summed = table.copy(), table.copy()
    for update, column in zip(updates.T, picks, strict=True):
        replaced[:, column] = update
        summed[:, column] += update
    for mode, expected in [(None, replaced), ("sum", summed)]:
        out = halmoe.xla_scatter(table, picks[:, None], updates, *dims, reduce_mode=mode)
        assert np.array_equal(out, expected)
