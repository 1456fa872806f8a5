"""The parts of bench/compare.py. `calls`, `ggml`, `models` and `pools` need no PyTorch."""


class UnavailableError(Exception):
    """This case cannot run here, for the reason given."""
