from concurrent.futures import ThreadPoolExecutor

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
NAN, INF = torch.nan, torch.inf


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"renormalize": True, "scale": 2.5},
        {"scoring": "sigmoid", "groups": 4, "top_groups": 2, "bias": torch.linspace(-0.3, 0.2, 24)},
    ],
)
def test_route(dtype, options):
    for tokens, top_k in [(0, 2), (1, 1), (5, 0), (333, 6)]:
        # Far enough apart for rounding to leave the order alone.
        logits = (torch.rand(tokens, 24).argsort() / 4 - 3).to(dtype)
        ids, weights = halmoe.route(logits, top_k, **options)
        for view in layouts(logits):
            got = halmoe.route(moved(view), top_k, **{k: moved(v) for k, v in options.items()})
            assert_close(got[0], ids)
            assert_close(got[1], weights)


@pytest.mark.parametrize("experts", [35, 1000, 1279, 1280])
def test_route_takes_many_tokens_and_experts(experts):
    logits = torch.rand(9000, experts, device=DEVICE).argsort().float() / 50
    assert torch.equal(halmoe.route(logits, 3)[0].long(), logits.topk(3).indices)


def test_route_ranks_nan_last_and_ties_by_id():
    ids, weights = halmoe.route(tensor([[NAN] * 4, [-INF] * 4, [0] * 4, [1, 2, 4, 3]]), 2)
    assert ids.tolist() == [[0, 1], [0, 1], [0, 1], [2, 3]]
    assert weights.isnan().any(1).tolist() == [True, True, False, False]
    assert halmoe.route(tensor([[-INF, 0, NAN, 1]]), 2, scoring="sigmoid")[0].tolist() == [[3, 1]]


def assert_same_plan(actual, expected):
    for name in ("indices", "counts", "offsets"):
        assert_close(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("options", [{}, {"pad_to": 16}, {"capacity": 5}, {"capacity": 0}])
def test_plan(options):
    sizes = [(0, 2, 3), (3, 0, 3), (4, 2, 0), (1, 1, 1), (37, 3, 7), (9001, 8, 128), (700, 2, 5000)]
    for tokens, top_k, experts in sizes:
        ids = torch.randint(-1, experts, (tokens, top_k))
        expected = halmoe.plan(ids, experts, **options)
        for given in (ids, ids.int(), ids.int().mT.contiguous().mT):
            assert_same_plan(halmoe.plan(moved(given), experts, **options), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_indices_are_judged_at_their_full_width(dtype):
    top = min(torch.iinfo(dtype).max, 40000)
    ids = torch.tensor([top, 0, -1 if dtype.is_signed else 1, top // 2]).to(dtype)
    assert_same_plan(halmoe.plan(moved(ids), 70000), halmoe.plan(ids, 70000))
    if dtype.itemsize == 8:
        assert halmoe.plan(moved(torch.tensor([2**32, 1]).to(dtype)), 2).counts.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("tokens", "width", "top_k"),
    [
        (0, 8, 2),
        (4, 0, 2),
        (4, 2, 1),
        (9, 1, 4),
        (33, 17, 3),
        (13, 8, 3),
        (70, 1536, 4),
        (3, 20481, 2),
    ],
)
def test_moving_rows_by_a_permutation(dtype, tokens, width, top_k):
    indices = torch.randperm(tokens * top_k)
    x, routed = torch.randn(tokens, width).to(dtype), torch.randn(len(indices), width).to(dtype)
    views = zip(layouts(x), layouts(routed), layouts(torch.randn(tokens, top_k)), strict=True)
    for i, (x, routed, weights) in enumerate(views):
        for given in (None, weights, weights.to(FLOATS[i % 3]).flatten()):
            assert_as_on_cpu(halmoe.gather, x, indices, top_k, weights=given, layout=i)
            assert_as_on_cpu(halmoe.scatter, routed, indices, top_k, weights=given, layout=i)
        for grad in (x, x.float()):
            assert_as_on_cpu(halmoe.scatter_wgrad, routed, grad, indices, top_k)


@pytest.mark.parametrize("options", [{}, {"pad_to": 8}, {"capacity": 3}, {"capacity": 0}])
def test_padding_rows_and_dropped_weights_are_never_read(options):
    ids = torch.randint(-1, 5, (21, 2))
    on_cpu, plan = halmoe.plan(ids, 5, **options), halmoe.plan(moved(ids), 5, **options)
    x, routed = torch.randn(21, 24), torch.randn(plan.num_rows, 24)
    routed[on_cpu.indices < 0] = NAN
    weights = torch.randn(42).masked_fill(~torch.isin(torch.arange(42), on_cpu.indices), NAN)
    for move, rows in ((halmoe.gather, x), (halmoe.scatter, routed)):
        result = move(moved(rows), plan, weights=moved(weights))
        assert result.isfinite().all()
        assert_close(result, move(rows, on_cpu, weights=weights))
    expected = halmoe.scatter_wgrad(routed, x, on_cpu)
    assert_close(halmoe.scatter_wgrad(moved(routed), moved(x), plan), expected)


def test_known_results():
    in_order = torch.arange(3 * 4096, device=DEVICE)
    slots = tensor([1e8, 1, -1e8]).repeat(4096)[:, None].repeat(1, 4)
    assert not halmoe.scatter(slots, in_order, 3).any()
    ones = torch.ones(1000, 8, dtype=torch.bfloat16, device=DEVICE)
    assert halmoe.scatter(ones, in_order[:1000], 1000).tolist() == [[1000] * 8]
    routed, grad = tensor([[1.0, 2], [3, 4]]), tensor([[1.0, 1]])
    assert halmoe.scatter_wgrad(routed, grad, tensor([1, 0]), 2).tolist() == [7, 3]


@pytest.mark.parametrize("rows", [70_000, 600_000])
def test_more_rows_than_an_axis_of_the_grid_holds(rows):
    x, indices = torch.randn(rows, 4), torch.randperm(rows)
    assert_as_on_cpu(halmoe.gather, x, indices, 1)
    assert_as_on_cpu(halmoe.scatter, x, indices, 1)
    assert_as_on_cpu(halmoe.scatter_wgrad, x, x, indices, 1)


def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("the device has under 12 GiB free")
    x = torch.empty(524289, 4096, dtype=torch.bfloat16, device=DEVICE)
    x[0], x[-1] = 2, 3
    backwards = torch.arange(len(x), device=DEVICE).flip(0)
    for move in (halmoe.gather, halmoe.scatter):
        assert move(x, backwards, 1)[[0, -1]].tolist() == [[3] * 4096, [2] * 4096]
    assert halmoe.scatter_wgrad(x, x, backwards, 1)[[0, -1]].tolist() == [6 * 4096] * 2
    product = halmoe.gather_mm(x[:1], x[..., None], None, tensor([len(x) - 1]))
    assert product.item() == 6 * 4096


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_bad_indices_are_skipped(dtype):
    ids = torch.tensor([[1, WILD[0]], [WILD[1], 0], [WILD[2], WILD[3]], [3, 1]], dtype=dtype)
    cleaned = torch.where((ids >= 0) & (ids < 3), ids, -1)
    assert_same_plan(halmoe.plan(moved(ids), 3), halmoe.plan(cleaned, 3))

    indices, x = tensor([1, *WILD, 6], dtype), torch.ones(6, 8, device=DEVICE)
    weights = torch.ones(6, device=DEVICE)
    assert halmoe.gather(x, indices, 1, weights=weights)[:, 0].tolist() == [1, 0, 0, 0, 0, 0]
    assert halmoe.scatter(x, indices, 1, weights=weights)[:, 0].tolist() == [0, 1, 0, 0, 0, 0]
    assert halmoe.scatter_wgrad(x, x, indices, 1).tolist() == [0, 8, 0, 0, 0, 0]


def test_checking_raises_as_the_cpu_does():
    x, out = torch.ones(3, 4, device=DEVICE), torch.full((3, 4), NAN, device=DEVICE)
    with pytest.raises(IndexError, match=r"plan: expert_ids\[1\] is 4294967296"):
        with_checks(lambda: halmoe.plan(tensor([0, 7, 2**32])[::2], 2))
    with pytest.raises(IndexError, match=r"gather: indices\[2\] is 3"):
        with_checks(lambda: halmoe.gather(x, tensor([0, 1, 3]), 1, out=out))
    with pytest.raises(ValueError, match="must be a permutation"):
        with_checks(lambda: halmoe.scatter(x, tensor([0, 1, 1]), 1, out=out))
    assert out.isnan().all()
    assert torch.equal(with_checks(lambda: halmoe.scatter(x, tensor([2, 0, 1]), 1)), x)


def test_a_call_from_a_new_thread():
    x, indices = torch.randn(5, 8, device=DEVICE), torch.arange(5, device=DEVICE).int()
    out = torch.empty_like(x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(halmoe.gather, x, indices, 1, out=out).result()
    assert torch.equal(out, x)


def round_trip(x, logits):
    ids, weights = halmoe.route(logits, 2, renormalize=True)
    plan = halmoe.plan(ids, logits.shape[1], pad_to=4)
    routed = halmoe.gather(x, plan)
    return halmoe.scatter(routed, plan, weights=weights), halmoe.scatter_wgrad(routed, x, plan)


def test_a_side_stream_behind_a_slow_fill():
    x, logits = torch.zeros(50, 16, device=DEVICE), torch.randn(50, 6, device=DEVICE)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        round_trip(x.fill_(0), logits)  # Loading a kernel may wait for the device.
        torch.cuda._sleep(10**9)
        result, _ = round_trip(x.fill_(3), logits)
        assert not stream.query()
    stream.synchronize()
    assert_close(result, torch.full((50, 16), 3.0))


def test_routing_in_a_graph():
    x, logits = torch.randn(50, 16, device=DEVICE), torch.randn(50, 6, device=DEVICE)
    with captured() as graph:
        result, dots = round_trip(x, logits)
    for _ in range(2):
        x.normal_(), logits.normal_()
        graph.replay()
        assert_close(result, x)
        assert_close(dots, x.square().sum(1).repeat_interleave(2))
