"""Exit, fork, pinned threads and Ctrl-C, each in a process of its own where it must be."""

import os
import signal
import time

import numpy as np
import pytest
import torch
from test_threads import assert_runs_cleanly, run_python

import halmoe

LAYER = """
import os, signal, sys, threading, time
import numpy as np
def run_layer():
    import halmoe
    x, w = np.ones((256, 256), np.float32), np.ones((2, 256, 256), np.float32)
    ids, weights = np.zeros((256, 1), np.int32), x[:, :1]
    return (halmoe.moe(x, ids, weights, w, w, gating="none", activation="relu") == 256**2).all()
def in_child(check):
    if os.fork() == 0:
        signal.alarm(20)
        os._exit(0 if check() else 1)
    assert os.wait()[1] == 0
def threaded_sum():
    return torch.ones(2**22).sum() == 2**22
"""
WITH_TORCH = "import torch; torch.set_num_threads(2)\n"


@pytest.mark.parametrize(("library", "tokens"), [("numpy", 1), ("numpy", 4096), ("torch", 1)])
def test_the_process_may_exit_while_calls_run(library, tokens):
    assert_runs_cleanly(f"""
import threading, time
import {library}, halmoe
logits = {library}.ones(({tokens}, 256))
def loop():
    while True:
        halmoe.route(logits, 8)
for _ in range(4):
    threading.Thread(target=loop, daemon=True).start()
time.sleep(0.1)
""")


def test_a_child_may_import_halmoe_after_its_parent_ran_pytorchs_threads():
    result = run_python(LAYER + WITH_TORCH + "threaded_sum(); in_child(run_layer)")
    assert result.returncode == 0, result.stderr


def test_a_child_may_run_pytorchs_threads_after_its_parent_called_halmoe():
    code = "assert run_layer(); in_child(threaded_sum); assert run_layer() and threaded_sum()"
    result = run_python(LAYER + WITH_TORCH + code)
    assert result.returncode == 0, result.stderr


needs_two_cpus = pytest.mark.skipif(halmoe.get_num_threads() < 2, reason="there is one CPU")


@needs_two_cpus
def test_threads_that_openmp_pinned_are_all_used():
    code = """
import halmoe
assert len(os.sched_getaffinity(0)) < CPUS
assert halmoe.get_num_threads() == torch.get_num_threads() == 2
def own_threads_are_spread():
    assert run_layer()
    time.sleep(0.2)
    return CPUS in [len(os.sched_getaffinity(int(t))) for t in os.listdir("/proc/self/task")]
in_child(own_threads_are_spread)
""".replace("CPUS", str(len(os.sched_getaffinity(0))))
    result = run_python(LAYER + WITH_TORCH + code, OMP_PROC_BIND="close", HALMOE_NUM_THREADS="")
    assert result.returncode == 0, result.stderr


@needs_two_cpus
def test_a_pinned_thread_does_not_decide_for_the_others():
    code = """
import halmoe
def pinned():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(halmoe.get_num_threads())
thread = threading.Thread(target=pinned)
thread.start(), thread.join()
print(halmoe.get_num_threads() > 1)
"""
    assert run_python(LAYER + code, HALMOE_NUM_THREADS="").stdout.split() == ["1", "True"]


def repeated(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def long_matmul(out):
    halmoe.gather_mm(repeated(4096, 2**24), repeated(2**24, 4096), out=out)


def long_layer(out):
    w, ids = repeated(2, 8192, 4096), repeated(4096, 4096, dtype=np.int32)
    halmoe.moe(repeated(4096, 4096), ids, repeated(4096, 4096), w, w[:, :4096], out=out)


def long_gradient(out):
    rows = repeated(2**22, 4096)
    halmoe.grouped_mm_wgrad(rows, rows, [2**22], out=out[None])


def long_scatter(out):
    index, updates = repeated(2**30, 1, dtype=np.int32), repeated(2**30, 4096)
    halmoe.xla_scatter(out, index, updates, (1,), (0,), (0,), reduce_mode="sum", out=out)


@pytest.fixture
def alarm():
    """Has a handler run soon. Any signal would do, but a test should not send itself SIGINT."""
    before = signal.getsignal(signal.SIGALRM)

    def arm(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)

    yield arm
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def press_ctrl_c(*unused):
    signal.setitimer(signal.ITIMER_REAL, 0)
    raise KeyboardInterrupt


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("call", [long_matmul, long_layer, long_gradient, long_scatter])
def test_ctrl_c_stops_a_call_that_would_take_many_minutes(call, threads, alarm):
    out, before, start = torch.zeros(4096, 4096), torch.get_num_threads(), time.monotonic()
    torch.set_num_threads(threads)
    try:
        alarm(press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            call(out)
        assert halmoe.gather(torch.ones(2**10, 2**10), range(2**10), 1).all()
    finally:
        torch.set_num_threads(before)
    assert time.monotonic() - start < 60
    assert out._version > 0


def test_a_handler_may_call_halmoe_and_let_the_call_go_on(alarm):
    results = []

    def handler(*unused):
        results.append(halmoe.gather(np.float32([[1], [2]]), [1, 0], 1).tolist())
        if len(results) == 2:
            press_ctrl_c()

    out = torch.zeros(4096, 4096)
    alarm(handler)
    with pytest.raises(KeyboardInterrupt):
        long_matmul(out)
    assert results == [[[2], [1]]] * 2
