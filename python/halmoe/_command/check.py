"""Describes this installation, and checks that it computes the right answer."""

import sys

import numpy as np

import halmoe

_TOLERANCE = 1e-5


def _layer_errors() -> list[float]:
    """How far the layer is from NumPy's float64, in place and packed. It is enough for threads."""
    tokens, width, hidden, experts, top_k = 67, 200, 136, 8, 2
    normal = np.random.default_rng(0).standard_normal
    x, logits, gate_up, down = (
        normal(shape, np.float32) / 4
        for shape in [
            (tokens, width),
            (tokens, experts),
            (experts, 2 * hidden, width),
            (experts, width, hidden),
        ]
    )
    scores = np.exp(logits.astype(np.float64))
    scores /= scores.sum(axis=1, keepdims=True)
    scores[scores < np.sort(scores)[:, [-top_k]]] = 0
    gate, up = np.split(x.astype(np.float64) @ gate_up.swapaxes(1, 2), 2, axis=2)
    by_expert = (gate / (1 + np.exp(-gate)) * up) @ down.swapaxes(1, 2)
    expected = np.einsum("te,etd->td", scores, by_expert)

    ids, weights = halmoe.route(logits, top_k)
    results = [
        halmoe.moe(x, ids, weights, gate_up, down),
        halmoe.Experts(gate_up, down)(x, ids, weights),
    ]
    return [float(np.linalg.norm(out - expected) / np.linalg.norm(expected)) for out in results]


def run() -> None:
    print(f"halmoe {halmoe.__version__}")
    print(f"instruction set: {halmoe.isa()}")
    print(f"threads: {halmoe.get_num_threads()}")
    error = np.max(_layer_errors())
    if not error <= _TOLERANCE:
        sys.exit(f"self-check: FAILED, with a relative error of {error:.1e}")
    print(f"self-check: passed, with a relative error of {error:.1e}")
