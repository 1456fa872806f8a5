"""Cells as Markdown: a table for each operation, weight type and routing."""

from collections.abc import Iterable

from tables import markdown_rows, milliseconds

from comparison.contest import OURS
from comparison.results import Cell, grouped, rows_of, speedups

LEGEND = (
    "Times are median milliseconds, and ours have their share of the roofline. A ratio is the "
    "peer's fastest path over our first column: above 1, halmoe is faster. The error is a "
    "column's largest, as a norm relative to the float64 result's."
)


def distinct(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def time_of(cell: Cell, name: str) -> str:
    side = cell["sides"].get(name)
    if side is None:
        return "†" if name in cell["absent"] else ""
    share = f" ({side['roofline_share']:.0%})" if side["library"] == OURS else ""
    return milliseconds(side["ms"]) + share


def table(cells: list[Cell]) -> str:
    names = distinct(name for cell in cells for name in (*cell["sides"], *cell["absent"]))
    peers = distinct(peer for cell in cells for peer in speedups(cell))
    rows = [["Model", "T", "Roofline", *names, *(f"Ratio to {peer}" for peer in peers), "Rounds"]]
    for cell in rows_of(cells):
        ratios = speedups(cell)
        rows.append(
            [cell["model"], str(cell["tokens"]), milliseconds(cell["roofline_ms"])]
            + [time_of(cell, name) for name in names]
            + [f"{ratios[peer]:.2f}" if peer in ratios else "" for peer in peers]
            + [str(len(cell["work"]))]
        )

    def largest(figure: str, form: str) -> list[str]:
        found = ([cell["sides"].get(name, {}).get(figure) for cell in cells] for name in names)
        known = ([value for value in values if value is not None] for values in found)
        figures = [format(max(values), form) if values else "" for values in known]
        return ["", "", *figures, *[""] * (len(peers) + 1)]

    rows.append(["Error", *largest("error", ".1e")])
    rows.append(["Peak memory growth, MiB", *largest("peak_mib", ".0f")])
    notes = distinct(f"† {name}: {why}." for cell in cells for name, why in cell["absent"].items())
    return "\n\n".join([markdown_rows(rows), *notes])


def run_of(cell: Cell) -> str:
    machine, ceilings = cell["machine"], cell["ceilings"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    in_float32 = ceilings["flops_per_second"]
    in_bfloat16 = ceilings.get("bfloat16_flops_per_second", in_float32)
    return (
        f"- `{cell['command']}` on {machine['cpu']}, {machine['threads']} threads, "
        f"{machine['isa']}: {in_float32 / 1e9:.0f} GFLOP/s in float32, {in_bfloat16 / 1e9:.0f} "
        f"in bfloat16, and "
        f"{ceilings['bytes_per_second'] / 1e9:.1f} GB/s. {versions}."
    )


def markdown(cells: list[Cell]) -> str:
    parts = [LEGEND]
    for (operation, weights, routing), group in grouped(
        cells, "operation", "weights", "routing"
    ).items():
        parts += [f"### {operation}, {weights}, {routing} routing", table(group)]
    parts += ["### Runs", "\n".join(distinct(map(run_of, cells)))]
    return "\n\n".join(parts) + "\n"
