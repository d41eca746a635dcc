"""One run as a page that needs nothing else."""

import sqlite3
from base64 import b64encode
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from mrmpi.history import charts
from mrmpi.history.database import loaded
from mrmpi.history.diagnosis import Profile, bottleneck, skew
from mrmpi.history.runs import Run
from mrmpi.sizes import format_bytes

_MOST_ROWS = 50
_TABLES = {
    "parameters": "SELECT name, value FROM parameters",
    "counters": "SELECT name, value FROM counters",
    "rounds": """SELECT * FROM (
        SELECT rounds.*, name, local_words, aggregate_words
        FROM rounds LEFT JOIN model USING (run, round) ORDER BY task_seconds DESC LIMIT :most)
        ORDER BY round""",
    "mishaps": "SELECT * FROM attempts WHERE outcome != 'committed' ORDER BY start LIMIT :most",
}


def report(run: Run) -> tuple[str, str]:
    """The page, and its sentence on the bottleneck."""
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["bytes"] = lambda size: format_bytes(size or 0)
    template = pages.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    with loaded([run]) as database:
        profile = Profile.of(database)
        sentence = bottleneck(database, profile)

        def chart(name: str) -> str:
            svg = charts.as_svg(getattr(charts, name), database, profile)
            return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"

        def rows(sql: str) -> list[Any]:
            cursor = database.cursor()
            cursor.row_factory = sqlite3.Row
            return cursor.execute(sql, {"most": _MOST_ROWS}).fetchall()

        page = template.render(
            {name: rows(sql) for name, sql in _TABLES.items()},
            run=rows("SELECT * FROM runs")[0],
            hosts=len(set(run.summary["hosts"])),
            sentence=sentence,
            work_skew=skew(profile.busy),
            record_skew=skew(profile.records),
            chart=chart,
            most=_MOST_ROWS,
        )
    return page, sentence
