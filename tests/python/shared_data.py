"""Files that other programs wrote, in the folder that HALMOE_TEST_DATA_DIR names."""

import os
from pathlib import Path

import pytest


def each_of(pattern):
    """Test parameters: every match, or one that is skipped if the variable is not set."""
    if not (folder := os.environ.get("HALMOE_TEST_DATA_DIR")):
        return [pytest.param(None, marks=pytest.mark.skip("HALMOE_TEST_DATA_DIR is not set"))]
    paths = sorted(Path(folder).glob(pattern))
    assert paths, f"{folder} has no {pattern}"
    return [pytest.param(path, id=path.name) for path in paths]
