"""Shares of the roofline as a plot: a row for each table, and a panel for each model."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from comparison.contest import OURS
from comparison.results import Cell, grouped, rows_of


def lines_of(cells: list[Cell]) -> dict[str, dict[int, float]]:
    """Each of our entries, and each peer's fastest path."""
    lines: dict[str, dict[int, float]] = {}
    for cell in rows_of(cells):
        for name, side in cell["sides"].items():
            line = lines.setdefault(
                f"{OURS} {name}" if side["library"] == OURS else side["library"], {}
            )
            line[cell["tokens"]] = max(side["roofline_share"], line.get(cell["tokens"], 0))
    return lines


def plot(cells: list[Cell], path: Path) -> None:
    tables = grouped(cells, "operation", "weights", "routing")
    panels = [list(grouped(table, "model").values()) for table in tables.values()]
    columns = max(map(len, panels))
    figure = Figure((max(6, 3 * columns), 0.5 + 2.8 * len(panels)), layout="constrained")
    colours = {label: f"C{i}" for i, label in enumerate(lines_of(cells))}
    legend: dict[str, Any] = {}
    for row, (title, models) in enumerate(zip(tables, panels, strict=True)):
        for column, model in enumerate(models):
            axes = figure.add_subplot(len(panels), columns, row * columns + column + 1)
            for label, line in lines_of(model).items():
                style = "o-" if label.startswith(OURS) else "s--"
                (legend[label],) = axes.plot(
                    *zip(*line.items(), strict=True), style, color=colours[label]
                )
            tokens = [cell["tokens"] for cell in model]
            axes.set(xscale="log", xlabel="Tokens", ylim=(0, max(1, axes.get_ylim()[1])))
            axes.set_title(f"{model[0]['model']}\n{', '.join(title)}", fontsize="medium")
            axes.set_ylabel("" if column else "Share of the roofline")
            axes.set_xticks(tokens, map(str, tokens))
            axes.minorticks_off()
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.3)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)
