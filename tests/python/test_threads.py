import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import random_layer

import halmoe

THREADED_CALL = """
import os, signal
import numpy as np
import halmoe
x = np.arange(2**20, dtype=np.float32).reshape(1024, -1)
is_right = lambda: np.array_equal(halmoe.gather(x, np.arange(1024)[::-1], 1), x[::-1])
assert is_right()
"""


def run_python(code, **variables):
    environment = os.environ | {"HALMOE_NUM_THREADS": "3"} | variables
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )


def assert_runs_cleanly(code):
    result = run_python(code)
    assert (result.returncode, result.stderr) == (0, "")


def test_settings_without_pytorch():
    check = """
import sys
assert "torch" not in sys.modules
assert halmoe.get_num_threads() == 3
halmoe.set_num_threads(7)
assert halmoe.get_num_threads() == 7 and is_right()
assert halmoe.workspace_bytes() > 0
halmoe.release_workspace()
assert halmoe.workspace_bytes() == 0
"""
    assert_runs_cleanly(THREADED_CALL + check)


def test_bad_settings_are_named():
    assert "HALMOE_ISA is 'mmx'" in run_python(THREADED_CALL, HALMOE_ISA="mmx").stderr
    with pytest.raises(ValueError, match="set_num_threads: n is 0"):
        halmoe.set_num_threads(0)


def test_beside_pytorch_its_threads_are_borrowed():
    start = """
import os, numpy, torch
torch.set_num_threads(2)
torch.ones(2**22).sum()
before = len(os.listdir("/proc/self/task"))
"""
    check = """
assert halmoe.get_num_threads() == 2
assert len(os.listdir("/proc/self/task")) == before
halmoe.set_num_threads(1)
assert halmoe.get_num_threads() == 1 and torch.get_num_threads() == 2
"""
    assert_runs_cleanly(start + THREADED_CALL + check)


@pytest.mark.parametrize("start", ["", "import torch; torch.set_num_threads(2)"])
def test_a_forked_child_works_and_exits(start):
    fork = """
if os.fork() == 0:
    signal.alarm(30)
    raise SystemExit(0 if is_right() else 1)
assert os.wait()[1] == 0
"""
    result = run_python(start + THREADED_CALL + fork)
    assert result.returncode == 0, result.stderr


def test_threads_share_one_experts():
    x, ids, weights, gate_up, down = random_layer(tokens=64, width=256, hidden=128)
    experts = halmoe.Experts(gate_up, down)
    expected = experts(x, ids, weights)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: experts(x, ids, weights), range(32))
    assert all(torch.equal(result, expected) for result in results)


def test_calls_release_the_gil():
    layer = [array.numpy() for array in random_layer(tokens=256, width=256, hidden=256)]
    out = layer[0].copy()
    go, seen = threading.Event(), []
    watcher = threading.Thread(target=lambda: (go.wait(), seen.append(True)))
    interval = sys.getswitchinterval()
    halmoe.moe(*layer, out=out)
    # Python itself now never takes the GIL away, so the watcher runs only if a call lets go.
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        go.set()
        for _ in range(1000):
            if not seen:
                halmoe.moe(*layer, out=out)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        watcher.join()
