import os
import re

import pytest
import torch

#: In CI, a test may skip for hardware that is absent, or for a peer or data that is opt-in.
EXCUSES = r"\b(device|card|CPU|machine)\b|HALMOE_TEST_\w+(=1| is not set)|llama-cpp-python"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        reason = report.longrepr[-1]
        if not re.search(EXCUSES, reason):
            report.outcome, report.longrepr = "failed", f"A prerequisite is missing. {reason}"
    return report
