"""Checks that ten times the tokens cost at most eleven times the time, for every operation.

Run: scripts/python bench/scaling.py
"""

import argparse

from comparison.calls import OPERATIONS, CacheFlusher, Calls
from comparison.models import MODELS
from comparison.pools import FLOATS, QUANTISED
from tables import markdown_rows, milliseconds
from timing import in_turns

FACTOR, LIMIT = 10, 11
FEWEST_ROUNDS, MOST_ROUNDS = 3, 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=OPERATIONS)
    parser.add_argument("--model", choices=MODELS, default="granite")
    parser.add_argument("--tokens", type=int, default=512, help="the smaller of the two batches")
    parser.add_argument("--weights", choices=[*FLOATS, *QUANTISED], default="bf16")
    parser.add_argument("--seconds", type=float, default=0.5, help="each operation's time budget")
    arguments = parser.parse_args()
    sizes = {
        f"T = {tokens}, ms": Calls(MODELS[arguments.model], arguments.weights, tokens)
        for tokens in (arguments.tokens, FACTOR * arguments.tokens)
    }
    if arguments.weights in QUANTISED:
        names = [
            name for name in arguments.operations if name in ("moe", "experts", "experts_int8")
        ]
    else:
        names = [name for name in arguments.operations if name != "experts_int8"]
    flush = CacheFlusher()
    print(markdown_rows([["Operation", *sizes, "Speed for each token"]]))
    beyond = []
    for name in names:
        rivals = {size: getattr(calls, name)().call for size, calls in sizes.items()}
        small, large = in_turns(rivals, FEWEST_ROUNDS, flush).values()
        rounds = min(int(1e3 * arguments.seconds / (small + large)), MOST_ROUNDS)
        if rounds > FEWEST_ROUNDS:
            small, large = in_turns(rivals, rounds, flush).values()
        times = f"{milliseconds(small)} | {milliseconds(large)}"
        print(f"| {name} | {times} | {FACTOR * small / large:.2f} |", flush=True)
        if large > LIMIT * small:
            beyond.append(name)
    if beyond:
        raise SystemExit(f"Over {LIMIT} times the time: {', '.join(beyond)}")


if __name__ == "__main__":
    main()
