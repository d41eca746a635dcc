"""The report's charts, each from a database that holds one run."""

import io
import sqlite3
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, MultipleLocator, PercentFormatter

from mrmpi.figures import COLOURS, GREY, figure, literal
from mrmpi.history.diagnosis import Profile
from mrmpi.sizes import format_bytes

_PHASES = "reduce", "map", "read", "spill", "sort", "partition", "combine", "write", "network"
_UNCOMMITTED = "failed or abandoned"
_COLOUR_OF = dict(zip([*_PHASES, _UNCOMMITTED], COLOURS, strict=True))
_WIDTH, _MOMENTS, _MOST_ROWS, _MOST_LABELS = 9.5, 1200, 256, 8

Chart = Callable[[Figure, sqlite3.Connection, Profile], None]


def as_svg(chart: Chart, database: sqlite3.Connection, profile: Profile) -> bytes:
    with figure(_WIDTH, 2.6) as drawing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        chart(drawing, database, profile)
        drawing.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def timeline(drawing: Figure, database: sqlite3.Connection, profile: Profile) -> None:
    """An image, so that its size does not grow with the attempts."""
    ranks = len(profile.busy)
    each = -(-ranks // _MOST_ROWS)  # Beyond that many, only every so many ranks are shown.
    thickness = max(1, min(10, 200 // ranks))
    image = np.ones((-(-ranks // each), thickness, _MOMENTS, 3))
    phases = defaultdict[tuple[int, int], dict[str, float]](dict)
    for rank, attempt, phase, seconds in database.execute(
        "SELECT rank, attempt, phase, seconds FROM phases WHERE attempt IS NOT NULL"
    ):
        phases[rank, attempt][phase] = seconds
    shown, scale = set[str](), _MOMENTS / max(profile.seconds, 1e-9)
    for rank, attempt, start, stop, outcome in database.execute(
        "SELECT rank, attempt, start, coalesce(stop, ?), outcome FROM attempts"
        " WHERE rank % ? = 0 ORDER BY outcome != 'committed', start",
        [profile.seconds, each],
    ):
        rows = image[rank // each, : max(1, thickness - 1)]
        parts = phases[rank, attempt] if outcome == "committed" else {_UNCOMMITTED: 1.0}
        rows = rows if outcome == "committed" else rows[: thickness // 3 + 1]
        stretch = (stop - start) / (sum(parts.values()) or 1)
        for name in sorted(parts.keys() & _COLOUR_OF, key=list(_COLOUR_OF).index):
            end = start + parts[name] * stretch
            if (left := round(start * scale)) < (right := round(end * scale)):
                rows[:, left:right] = to_rgb(_COLOUR_OF[name])
                shown.add(name)
            start = end
    drawing.set_figheight(min(6, 1.3 + 0.25 * ranks))
    axes = drawing.subplots()
    extent = 0, max(profile.seconds, 1e-9), ranks - 0.5, -0.5
    axes.imshow(image.reshape(-1, _MOMENTS, 3), aspect="auto", extent=extent, interpolation="none")
    axes.set(xlabel="seconds", ylabel="rank")
    axes.yaxis.set_major_locator(_whole())
    patches = [Patch(color=c, label=name) for name, c in _COLOUR_OF.items() if name in shown]
    drawing.legend(handles=patches, loc="outside upper left", ncols=len(_COLOUR_OF))


def phases(drawing: Figure, _: sqlite3.Connection, profile: Profile) -> None:
    beside = {f"{name}, beside the tasks": spent for name, spent in profile.background.items()}
    spent = profile.phases | beside
    drawing.set_figheight(0.7 + 0.22 * len(spent))
    axes = drawing.subplots()
    colours = [_COLOUR_OF.get(name, GREY) for name in spent]
    bars = axes.barh(list(map(literal, spent)), list(spent.values()), color=colours)
    axes.bar_label(bars, [f"{s / (profile.seconds or 1):.0%}" for s in spent.values()], padding=3)
    axes.set(xlabel="seconds, for the mean rank")
    axes.invert_yaxis()


def shuffle(drawing: Figure, database: sqlite3.Connection, profile: Profile) -> None:
    ranks = len(profile.busy)
    each = -(-ranks // _MOST_ROWS)
    matrix = np.zeros([-(-ranks // each)] * 2)
    for sender, receiver, size in database.execute("SELECT sender, receiver, bytes FROM traffic"):
        matrix[sender // each, receiver // each] += size
    drawing.set_size_inches(5, 3.8)
    axes, extent = drawing.subplots(), (-0.5, ranks - 0.5, ranks - 0.5, -0.5)
    image = axes.imshow(matrix, "Blues", vmin=0, extent=extent, interpolation="none")
    _in_bytes(drawing.colorbar(image).ax.yaxis)
    axes.set(xlabel="receiver", ylabel="sender")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(_whole())


def skew(drawing: Figure, _: sqlite3.Connection, profile: Profile) -> None:
    series: Any = [("Seconds of work", profile.busy), ("Records received", profile.records)]
    for axes, (title, values) in zip(drawing.subplots(1, 2), series, strict=True):
        axes.stairs(values, np.arange(len(values) + 1) - 0.5, fill=True)
        axes.axhline(np.mean(values), color="black", linestyle="--", linewidth=1)
        axes.set(title=f"{title}, and their mean", xlabel="rank")
        axes.xaxis.set_major_locator(_whole())
        axes.yaxis.set_major_formatter(EngFormatter() if max(values) > 1e4 else "{x:g}")


def memory(drawing: Figure, database: sqlite3.Connection, _: Profile) -> None:
    axes = drawing.subplots()
    _lines(axes, database.execute("SELECT 'rank ' || rank, time, resident_bytes FROM memory"))
    [(budget, peak)] = database.execute("SELECT memory_bytes, peak_memory_bytes FROM runs")
    axes.axhline(budget, color="black", label=f"budget, {format_bytes(budget)}")
    if peak:
        axes.axhline(peak, color="grey", linestyle=":", label=f"peak, {format_bytes(peak)}")
    axes.set(ylim=(0, None))
    _in_bytes(axes.yaxis)
    drawing.legend(loc="outside right upper")


def hosts(drawing: Figure, database: sqlite3.Connection, _: Profile) -> None:
    cpu, used, network = drawing.subplots(1, 3)
    _lines(cpu, database.execute("SELECT host, time, cpu FROM hosts WHERE cpu IS NOT NULL"))
    _lines(used, database.execute("SELECT host, time, used_bytes FROM hosts"))
    rates = database.execute(
        """SELECT host || ' ' || interface, time,
            (sent_bytes - lag(sent_bytes) OVER own) / (time - lag(time) OVER own)
        FROM interfaces WHERE (host, interface) IN (
            SELECT host, interface FROM interfaces WHERE sent_bytes > 0)
        WINDOW own AS (PARTITION BY host, interface ORDER BY time)"""
    )
    _lines(network, (row for row in rates if row[2] is not None))
    cpu.set(title="Processor in use", ylim=(0, 1.02))
    cpu.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, title in (used, "Memory in use"), (network, "Sent each second, by interface"):
        axes.set(title=title, ylim=(0, None))
        _in_bytes(axes.yaxis)
    if not network.lines:
        network.set_axis_off()
        network.text(0, 0.5, "Nothing")
    for axes in cpu, network:
        if axes.get_legend_handles_labels()[0]:
            axes.legend().set_in_layout(False)  # A long host name would leave the axes no width.


def _lines(axes: Any, rows: Iterable[tuple[str, float, float]]) -> None:
    """One for each name. Too many get no labels, and share one path."""
    points = defaultdict[str, list[tuple[float, float]]](list)
    for name, time, value in rows:
        points[name].append((time, value))
    for line in points.values():
        line[:] = sorted(line)[:: len(line) // _MOMENTS + 1]
    if len(points) > _MOST_LABELS:
        joined = [point for line in points.values() for point in (*line, (np.nan, np.nan))]
        axes.plot(*zip(*joined, strict=True), linewidth=0.6, alpha=0.6, rasterized=True)
    for name, line in points.items() if len(points) <= _MOST_LABELS else ():
        axes.plot(*zip(*line, strict=True), label=literal(name), marker="." * (len(line) < 30))
    axes.set(xlabel="seconds", xlim=(0, None))


def _whole() -> MaxNLocator:
    return MaxNLocator(integer=True, min_n_ticks=1)


def _in_bytes(axis: Any) -> None:
    axis.set_major_locator(MultipleLocator(1 << int(axis.get_view_interval()[1] / 6).bit_length()))
    axis.set_major_formatter(lambda size, _: format_bytes(max(size, 0)).replace(".0 ", " "))
