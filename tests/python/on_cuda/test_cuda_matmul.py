import pytest
import torch
from on_device import (
    DEVICE,
    INTEGERS,
    WILD,
    assert_as_on_cpu,
    assert_close,
    captured,
    layouts,
    moved,
    needs_device,
    with_checks,
)
from reference import FLOATS

import halmoe

pytestmark = needs_device
PAIRS = [(dtype, dtype) for dtype in FLOATS] + [(torch.float32, dtype) for dtype in FLOATS[1:]]
SIZES = [(0, 8, 8), (5, 0, 3), (5, 3, 0), (9, 1, 1), (9, 65, 3), (20, 8, 72), (41, 776, 200)]


def ones(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def ends_for(rows):
    """With an empty group, and rows past the last."""
    return torch.tensor([rows // 4, rows // 4, rows // 2, rows * 7 // 8])


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_grouped_mm(left, right, rows, depth, columns):
    x, w = torch.randn(rows, depth).to(left), torch.randn(4, depth, columns).to(right)
    for i, views in enumerate(zip(layouts(x), layouts(w), strict=True)):
        assert_as_on_cpu(halmoe.grouped_mm, *views, ends_for(rows).to(INTEGERS[i]), layout=i)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_grouped_mm_wgrad(dtype, rows, depth, columns):
    x, grad = torch.randn(rows, depth).to(dtype), torch.randn(rows, columns).to(dtype)
    x[rows * 7 // 8 :] = torch.nan
    for i, views in enumerate(zip(layouts(x), layouts(grad), strict=True)):
        assert_as_on_cpu(halmoe.grouped_mm_wgrad, *views, ends_for(rows), layout=i)


def test_any_number_of_groups_and_rows():
    for groups in (0, 1, 2, 3, 127, 128, 129, 70_000):
        ends = torch.randint(70_001, (groups,)).sort().values
        x = torch.randn(70_000, 4)
        assert_as_on_cpu(halmoe.grouped_mm, x, torch.randn(groups, 4, 2), ends)
    assert_as_on_cpu(halmoe.grouped_mm_wgrad, x, x, ends)


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(
    ("lhs", "rhs", "lhs_indices", "rhs_indices", "options"),
    [
        ((2, 6, 1, 1, 64), (8, 64, 128), None, (2, 6, 2), {}),
        ((3, 4, 1, 1, 32), (2, 4, 32, 24), None, (3, 4, 2), {"num_batch_axes": 1}),
        ((5, 3, 17), (4, 17, 9), (2, 1), (3,), {}),
        ((2, 3, 5, 8), (3, 2, 8, 16), (7,), (7,), {"flat_indices": True}),
        ((2, 1, 3, 1, 2, 2, 8), (2, 1, 3, 1, 8, 3), None, None, {}),
        ((70, 40), (40, 33), None, None, {}),
        ((4, 2, 8), (8, 8), (), None, {}),
        ((1, 2, 0), (1, 0, 3), None, None, {}),
        ((1, 2, 8), (3, 8, 8), None, (0,), {}),
    ],
)
def test_gather_mm(left, right, lhs, rhs, lhs_indices, rhs_indices, options):
    def indices_for(shape, indices, i):
        if indices is None:
            return None
        axis = options.get("num_batch_axes", 0)
        entries = shape[0] * shape[1] if options.get("flat_indices") else shape[axis]
        # Every other one, so that half of the cases have strided indices.
        values = torch.randint(entries, (*indices, 1 + i % 2)).to(INTEGERS[i + 3])
        return values[..., 0]

    operands = layouts(torch.randn(lhs).to(left)), layouts(torch.randn(rhs).to(right))
    for i, views in enumerate(zip(*operands, strict=True)):
        indices = indices_for(lhs, lhs_indices, i), indices_for(rhs, rhs_indices, i)
        assert_as_on_cpu(halmoe.gather_mm, *views, *indices, layout=i, **options)


def test_gather_mm_of_irregular_batches():
    lhs, indices = torch.randn(1, 2, 8).expand(5, 2, 8), torch.tensor([5, 0, 3, 1, 4])
    stored = torch.randn(3, 3, 8, 8)
    for rhs in (stored[:, :2], stored[:2].transpose(0, 1), stored[:1, :2].expand(3, 2, 8, 8)):
        assert_as_on_cpu(halmoe.gather_mm, lhs, rhs, None, indices, flat_indices=True)
        assert_as_on_cpu(halmoe.gather_mm, lhs[0], rhs, None, indices % 2, num_batch_axes=1)


def test_known_results():
    offsets = torch.tensor([2, 2, 3], device=DEVICE)
    assert halmoe.grouped_mm_wgrad(ones(3, 2), ones(3, 2), offsets)[:, 0, 0].tolist() == [2, 0, 1]
    assert halmoe.grouped_mm(ones(4, 2), ones(3, 2, 2), offsets)[:, 0].tolist() == [2, 2, 2, 0]
    lhs, rhs = moved(torch.tensor([1.0, 2])), moved(torch.tensor([10.0, 100]))
    ids = moved(torch.tensor([[0, 0], [0, 1]]))
    product = halmoe.gather_mm(lhs.view(2, 1, 1, 1), rhs.view(2, 1, 1), None, ids)
    assert product.flatten().tolist() == [10, 10, 20, 200]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_bad_indices_are_skipped(dtype):
    wild = moved(torch.tensor([1, 2, -1, *WILD], dtype=dtype))
    for w in (ones(2, 8, 8), ones(2, 8, 8).mT):
        for indices in ((None, wild), (wild, None)):
            product = halmoe.gather_mm(
                w if indices[1] is None else w[0], w[:1] if indices[1] is None else w, *indices
            )
            assert product[:, 0, 0].tolist() == [8] + [0] * 6
    for offsets in (wild, wild.flip(0)):
        assert set(halmoe.grouped_mm(ones(9, 8), ones(7, 8, 8), offsets).unique().tolist()) <= {
            0,
            8,
        }
        assert halmoe.grouped_mm_wgrad(ones(9, 8), ones(9, 8), offsets).max() <= 9


def test_checking_raises_as_the_cpu_does():
    bad = torch.tensor([2, 1], device=DEVICE)
    with pytest.raises(ValueError, match="offsets must not decrease"):
        with_checks(lambda: halmoe.grouped_mm(ones(3, 2), ones(2, 2, 2), bad))
    with pytest.raises(IndexError, match=r"grouped_mm_wgrad: offsets\[0\] is 2"):
        with_checks(lambda: halmoe.grouped_mm_wgrad(ones(1, 2), ones(1, 2), bad))
    with pytest.raises(IndexError, match=r"rhs_indices\[0\] is 2, but rhs has 2 entries"):
        with_checks(lambda: halmoe.gather_mm(ones(1, 2), ones(2, 2, 2), None, bad))


def test_matmuls_in_a_graph():
    def multiply(x, w, ends):
        rows = halmoe.grouped_mm(x, w, ends)
        return rows, halmoe.grouped_mm_wgrad(x, rows, ends), halmoe.gather_mm(x, w, None, ends % 4)

    arguments = torch.randn(16, 8), torch.randn(4, 8, 8), ends_for(16)
    static = [moved(torch.zeros_like(argument)) for argument in arguments]
    with captured() as graph:
        results = multiply(*static)
    for target, argument in zip(static, arguments, strict=True):
        target.copy_(argument)
    graph.replay()
    for result, expected in zip(results, multiply(*arguments), strict=True):
        assert_close(result, expected)


def test_what_is_not_offered_is_refused_by_name():
    x, w, ends = ones(2, 2), ones(1, 2, 2), torch.tensor([2], device=DEVICE)
    for dtype in (torch.float64, torch.complex64):
        with pytest.raises(TypeError, match=f"gather_mm: lhs is {str(dtype)[6:]}"):
            halmoe.gather_mm(x.to(dtype), w.to(dtype))
    with pytest.raises(ValueError, match="grouped_mm: w is a list of matrices"):
        halmoe.grouped_mm(x, [w[0]], ends)
    with pytest.raises(ValueError, match="offsets is on the CPU, but must be on CUDA device 0"):
        halmoe.grouped_mm(x, w, ends.cpu())
    with pytest.raises(ValueError, match="w is on CUDA device 0, but must be on the CPU"):
        halmoe.grouped_mm(x.cpu(), w, ends)
    with pytest.raises(ValueError, match=r"xla_gather: src .* not offered on CUDA"):
        halmoe.xla_gather(x, ends[:, None], (1, 2), (1,), (0,), (0,))
    with pytest.raises(ValueError, match=r"quantize: w .* not offered on CUDA"):
        halmoe.quantize(ones(2, 32), "q8_0")
    blocks = halmoe.quantize(torch.ones(1, 32, 32), "q8_0")
    with pytest.raises(ValueError, match="moe: gate_up is on the CPU, but must be on CUDA"):
        halmoe.moe(ones(1, 32), ends[:, None], ones(1, 1), blocks, blocks, gating="none")
