"""A sweep's results: the thesis's plots, and a table."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from matplotlib.ticker import FuncFormatter, NullLocator

from mrmpi.experiment.running import Result
from mrmpi.experiment.series import SCALES, Point, Sweep, show
from mrmpi.figures import COLOURS, GREY, figure, literal

# Each has a key of the result, a title, and the base of its scale.
_PANELS = [
    ("K", "K", 2),
    ("reducers", "Reducers", 2),
    ("rounds", "Rounds", None),
    ("seconds", "Total time, s", 10),
    ("round_seconds", "Mean time of a product round, s", 10),
    ("I_reduce", "I_reduce: its share after the sort", None),
]
_SCALING_PANELS = [
    ("seconds", "Total time, s", None),
    ("speed_up", "Speed-up, in work a second", None),
    ("efficiency", "Efficiency", None),
]
_DASHES, _MARKERS = ("-", "--", ":", "-."), "os^vD<>p*x"


def draw(sweep: Sweep, results: Mapping[Point, Result], path: Path) -> None:
    """A line joins the points that differ only along the horizontal axis."""
    across, (varying, lines) = sweep.against, _lines(sweep, results)
    if not lines:
        return
    done, results = [point for line in lines.values() for point in line], _scaled(sweep, results)
    firsts, rests = (
        list(dict.fromkeys(key[cut] for key in lines)) for cut in (slice(1), slice(1, None))
    )
    ticks = sorted({getattr(point, across) for point in done})
    is_scaling = across in SCALES
    panels = _SCALING_PANELS if is_scaling else _PANELS
    with figure(11, 3.2 if is_scaling else 5.6) as drawing:
        grid = drawing.subplots(len(panels) // 3, 3)
        for axes, (key, title, base) in zip(grid.flat, panels, strict=True):
            if ideal := {"speed_up": ticks, "efficiency": [1] * len(ticks)}.get(key):
                axes.plot(ticks, ideal, color=GREY, label="ideal" * (key == "speed_up"))
            for line in lines:
                first = firsts.index(line[:1]) % len(COLOURS)
                axes.plot(
                    [getattr(point, across) for point in lines[line]],
                    [results[point][key] for point in lines[line]],
                    color=COLOURS[first],
                    marker=_MARKERS[first],
                    markersize=4,
                    linestyle=_DASHES[rests.index(line[1:]) % len(_DASHES)],
                    label=_label(varying, line) if key == panels[0][0] else None,
                )
            if not is_scaling:
                axes.set_xscale("log", base=2)
            axes.set_xticks(ticks, list(map(str if is_scaling else _tick, ticks)))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.set(title=title, xlabel=across)
            _scale(axes, key, base)
        if varying:
            drawing.legend(loc="outside right center")
        drawing.suptitle(_title(sweep, done[0], [*varying, *_following(sweep)]), x=0.01, ha="left")
        drawing.savefig(path, dpi=100)


def _following(sweep: Sweep) -> set[str]:
    """The fields that change along the horizontal axis."""
    return {sweep.against, *["side"] * sweep.weak, *["ranks"] * (sweep.against == "nodes")}


def _lines(
    sweep: Sweep, results: Mapping[Point, Result]
) -> tuple[list[str], dict[tuple[Any, ...], list[Point]]]:
    """The fields that tell the lines apart, and each line's finished points in order."""
    along = attrgetter(sweep.against)
    done = [point for point in sweep.points if "seconds" in results.get(point, {}) and along(point)]
    others = [field for field in Point._fields if field not in _following(sweep)]
    varying = [field for field in others if len({getattr(point, field) for point in done}) > 1]
    lines = defaultdict[tuple[Any, ...], list[Point]](list)
    for point in done:
        lines[tuple(getattr(point, field) for field in varying)].append(point)
    return varying, {key: sorted(points, key=along) for key, points in lines.items()}


def _scaled(sweep: Sweep, results: Mapping[Point, Result]) -> dict[Point, Result]:
    """With speed-up and efficiency, which take the first point of each line as ideal."""
    scaled, count = dict(results), attrgetter(sweep.against)
    for line in _lines(sweep, results)[1].values() if sweep.against in SCALES else ():
        rates = [point.side**3 / results[point]["seconds"] / count(point) for point in line]
        for point, rate in zip(line, rates, strict=True):
            efficiency = rate / rates[0]
            gains = {"speed_up": efficiency * count(point), "efficiency": efficiency}
            scaled[point] = results[point] | gains
    return scaled


def write_table(sweeps: Sequence[Sweep], results: Mapping[Point, Result], path: Path) -> None:
    rows = [
        {"sweep": sweep.name, **point._asdict(), **scaled[point]}
        for sweep in sweeps
        for scaled in [_scaled(sweep, results)]
        for point in sweep.points
        if point in results
    ]
    with open(path, "w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        table.writeheader()
        table.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # A spreadsheet would run it.
    return round(value, 4) if isinstance(value, float) else value


def _scale(axes: Any, key: str, base: int | None) -> None:
    low, high = axes.dataLim.intervaly
    if base == 2 or (base and high > 8 * low):
        axes.set_yscale("log", base=base)
        if key != "reducers":
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        axes.set_ylim(0, 1 if key == "I_reduce" else 1.1 * high)
    axes.grid(axis="y", alpha=0.3)


def _tick(value: int) -> str:
    return f"$2^{{{value.bit_length() - 1}}}$" if value.bit_count() == 1 else str(value)


def _label(fields: Sequence[str], values: Sequence[Any]) -> str:
    named = zip(fields, map(show, values), strict=True)
    plain = "variant", "configuration", "network"
    return literal(", ".join(text if f in plain else f"{f} = {text}" for f, text in named))


def _title(sweep: Sweep, point: Point, shown: Sequence[str]) -> str:
    fixed = {"variant": point.variant} | point.choices()
    fixed = {name: value for name, value in fixed.items() if name not in (*shown, "memory")}
    return f"{literal(sweep.name)}: {_label(list(fixed), list(fixed.values()))}"
