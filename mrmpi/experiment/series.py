"""A series is a TOML file. It stands for a list of points, each of which is one product."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from math import cbrt, prod
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.errors import InputError
from mrmpi.matmul.variants import CHOICES
from mrmpi.sizes import format_words, parse_bytes, parse_words

MAX_POINTS, TILED = 10_000, "tiled"
CONFIGURATIONS = {
    "in-memory": [],
    "default": ["--materialize", "--copies", "3"],
    "no-replication": ["--materialize"],
    "no-resilience": ["--materialize", "--no-backups"],
}
SCALES = "nodes", "ranks"
_MIB = 1 << 20
_COUNTS = "side", "m", "M", "partitions", "ranks", "nodes"
_CHOSEN = {"variant": [*CHOICES, TILED], "configuration": list(CONFIGURATIONS)}


class Point(NamedTuple):
    side: int = 0
    variant: str = "f-prime"
    m: int | None = None
    M: int | None = None
    configuration: str = "in-memory"
    partitions: int | None = None
    ranks: int | None = None
    nodes: int | None = None
    network: str | None = None
    memory: int | None = None
    compress: bool = False
    semiring: str = "mod:4294967296"
    dtype: str = "uint32"

    @property
    def name(self) -> str:
        """Fit for a file, and the same for the same point in any series."""
        shown = {"side": self.side, "variant": self.variant} | self.choices()
        if self.memory and not self.memory % _MIB:
            shown["memory"] = f"{self.memory // _MIB}MiB"
        return re.sub(r"[^\w=,^-]", "_", ",".join(f"{n}={show(v)}" for n, v in shown.items()))

    def choices(self) -> dict[str, Any]:
        return {n: v for n, v in self._asdict().items() if v != self._field_defaults[n]}

    def options(self) -> list[str]:
        """For `mrmpi matmul`."""
        values = {"--semiring": self.semiring, "--memory": self.memory, "--network": self.network}
        words = ["--compress"] * self.compress
        if self.variant != TILED:
            values |= {"--variant": self.variant, "-m": self.m, "-M": self.M}
            values["--partitions"] = self.partitions
            words += CONFIGURATIONS[self.configuration]
        return [*words, *(f"{name}={value}" for name, value in values.items() if value)]


class Sweep(NamedTuple):
    name: str
    against: str  # the field along the plots' horizontal axis
    points: list[Point]
    weak: bool = False  # whether the work grows in step with that field


def shipped() -> dict[str, Any]:
    return {f.name.removesuffix(".toml"): f for f in (files(__package__) / "series").iterdir()}


def read_series(
    name: str, defaults: dict[str, Any], changes: dict[str, Any] | None = None, per_node: int = 1
) -> list[Sweep]:
    """A point that gives its nodes, but not its ranks, gets `per_node` on each."""
    source = Path(name) if Path(name).is_file() else shipped().get(name)
    if source is None:
        raise InputError(
            f"there is no file {name}; the shipped series are {', '.join(sorted(shipped()))}"
        )
    try:
        document = tomllib.loads(source.read_text("utf-8-sig"))
        tables = document.pop("sweep", [{}])
        tables = tables if isinstance(tables, list) else [tables]
        sweeps = [
            _sweep(number, document | table | (changes or {}), defaults, per_node)
            for number, table in enumerate(tables, 1)
        ]
        if len({sweep.name for sweep in sweeps}) < len(sweeps):
            raise InputError("two sweeps have the same name")
    except (OSError, ValueError, TypeError, RecursionError, InputError) as error:
        raise InputError(f"{name}: {error}") from None
    return sweeps


def parse(field: str, value: Any) -> Any:
    if field not in Point._fields:
        raise InputError(f"there is no setting '{field}'; choose from {', '.join(Point._fields)}")
    if field in _COUNTS:
        return parse_words(value)
    if field == "memory":
        return parse_bytes(str(value))
    if field == "compress":
        value = {"true": True, "false": False}.get(str(value).lower(), value)
    choices: list[Any] = [False, True] if field == "compress" else _CHOSEN.get(field, [str(value)])
    if value not in choices:
        raise InputError(f"{field} cannot be {value!r}; choose from {', '.join(map(str, choices))}")
    return value


def show(value: Any) -> str:
    return format_words(value) if type(value) is int and value > 64 else str(value)


def _sweep(number: int, given: dict[str, Any], defaults: dict[str, Any], per_node: int) -> Sweep:
    table, ranks_follow = defaults | given, "nodes" in given and "ranks" not in given
    if not isinstance(weak := table.pop("weak", False), bool):
        raise InputError(f"weak cannot be {weak!r}; choose from true, false")
    name, against = str(table.pop("name", f"sweep-{number}")), table.pop("against", "m")
    if not re.fullmatch(r"\w[\w-]{0,60}", name):
        raise InputError(
            f"a sweep's name may hold only letters, digits and dashes, unlike {name!r}"
        )
    if against not in _COUNTS:
        raise InputError(f"a sweep is plotted against one of {', '.join(_COUNTS)}, not {against}")
    if "side" not in table:
        raise InputError("it does not give the side of the matrices")
    axes = {n: v if isinstance(v, list) else [v] for n, v in table.items()}
    if not 0 < (count := prod(map(len, axes.values()))) <= MAX_POINTS:
        raise InputError(f"{name} has {count} points, but a sweep takes from 1 to {MAX_POINTS}")
    points = list(_points(axes))
    if ranks_follow:
        points = [point._replace(ranks=(point.nodes or 1) * per_node) for point in points]
    if weak:
        if against not in SCALES:
            raise InputError(f"a weak sweep is plotted against {' or '.join(SCALES)}")
        points = [p._replace(side=round(p.side * cbrt(getattr(p, against) or 1))) for p in points]
    return Sweep(name, against, list(dict.fromkeys(points)), weak)


def _points(axes: dict[str, list[Any]]) -> Iterator[Point]:
    parsed = [[parse(field, value) for value in values] for field, values in axes.items()]
    for values in product(*parsed):
        yield Point(**dict(zip(axes, values, strict=True)))
