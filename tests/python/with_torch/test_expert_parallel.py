import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_over_gloo_match_one_process(ranks, tmp_path):
    script = Path(__file__).with_name("expert_parallel_rank.py")
    environment = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen(
            [sys.executable, script, tmp_path / "store", str(rank), str(ranks)],
            env=os.environ | environment,
        )
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
            process.wait()
