"""Names that are stored in files or read by other programs. Most come from field names in the code.

The expected values are written out, so that renaming a field cannot change a format unnoticed.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import mrmpi
from mrmpi.doctor.findings import Problem
from mrmpi.experiment.series import Point
from mrmpi.kernels.semirings import as_semiring
from mrmpi.matmul.costs import Times

STATISTICS_KEYS = (
    "rounds resumed_rounds shuffled_bytes spilled_bytes peak_memory_bytes retried_tasks "
    "backup_tasks checkpoints"
)
JOB_KEYS = f"ranks seconds counters run {STATISTICS_KEYS}"
PLAN_KEYS = (
    "block K reducers multiply_rounds sum_rounds rounds ranks peak_memory_bytes shuffled_bytes "
    "disk_bytes scratch_bytes"
)
JSON_KEYS = {
    "convert A -o B.npy": JOB_KEYS,
    "matmul A A -o C --verify": f"{JOB_KEYS} verified verification",
    "matmul A A -o C --variant b -m 16": f"{JOB_KEYS} verified model",
    "matmul A A --plan": f"{PLAN_KEYS} tile depth strassen grid passes words least_words",
    "matmul A A --variant b -m 16 --plan": f"{PLAN_KEYS} m M model",
    "apsp A -o P --path 0 1": f"{JOB_KEYS} path value",
    "store check A": f"{JOB_KEYS} whole",
    "store info A": "shape dtype block blocks absent_blocks fill shards bytes copies hosts "
    "format corner",
}
SQL_COLUMNS = {
    "runs": "started seconds status error command folder version ranks memory_bytes "
    "peak_memory_bytes rounds resumed_rounds shuffled_bytes spilled_bytes",
    "parameters": "name value",
    "counters": "name value",
    "ranks": "rank host",
    "stages": "rank stage action round start stop records sent_bytes spilled_bytes",
    "attempts": "rank attempt stage split number backup start stop outcome error",
    "phases": "rank stage attempt round phase seconds",
    "checkpoints": "rank start stop saved",
    "traffic": "sender receiver bytes",
    "memory": "rank time resident_bytes",
    "hosts": "host time cores cpu disk_wait used_bytes",
    "interfaces": "host interface time sent_bytes received_bytes",
    "model": "name round records groups local_words aggregate_words",
    "rounds": "round start stop records sent_bytes task_seconds reduce_seconds",
}


@pytest.fixture
def matrix_store(command):
    assert command("generate --shape 8 8 -o A").status == 0


def assert_keys(mapping, expected):
    assert sorted(mapping) == sorted(expected.split())


@pytest.mark.usefixtures("matrix_store")
@pytest.mark.parametrize("line", JSON_KEYS)
def test_json_reports(line, command):
    report = json.loads(command(f"{line} --json").out)
    assert_keys(report, JSON_KEYS[line])
    if "model" in report and "--plan" not in line:
        assert_keys(report["model"][0], "name number records groups local_words aggregate_words")


@pytest.mark.usefixtures("matrix_store")
def test_store_manifests():
    with mrmpi.local() as mr:
        mr.range(1).write_store("R")
    for name, manifest_keys, shard_keys in [
        ("A", "shape block dtype fill absent", "index_offset blocks"),
        ("R", "", "records"),
    ]:
        manifest = json.loads(Path(name, "manifest.json").read_text())
        assert_keys(manifest, f"format version kind shards checksum {manifest_keys}")
        assert_keys(manifest["shards"][0], f"copies size checksum {shard_keys}")
        assert_keys(manifest["shards"][0]["copies"][0], "host path")


@pytest.mark.usefixtures("matrix_store")
def test_run_history(history, command):
    [summary_path] = history.glob("*/run.json")
    assert_keys(
        json.loads(summary_path.read_text()),
        "parameters format version started command folder hosts memory_bytes seconds status error "
        f"counters {STATISTICS_KEYS}",
    )
    lines = summary_path.with_name("host-0.jsonl").read_text().splitlines()
    event_names = {event[0] for line in lines for event in json.loads(line)}
    assert event_names >= {"stage", "staged", "began", "ended", "memory", "host"}
    assert command("history --sqlite runs.db").status == 0
    with closing(sqlite3.connect("runs.db")) as database:
        for table, expected in SQL_COLUMNS.items():
            description = database.execute(f"SELECT * FROM {table}").description
            assert [column[0] for column in description] == ["run", *expected.split()]


def test_fields_that_become_json_or_toml_keys():
    assert Times._fields == ("compute", "network", "disk", "total")
    assert Problem._fields == ("problem", "remedy")
    assert_keys(
        Point._fields,
        "side variant m M configuration partitions ranks nodes network memory compress "
        "semiring dtype",
    )


@pytest.mark.parametrize(
    "name", ["plus-times", "min-plus", "max-plus", "max-min", "max-times", "or-and", "mod:7"]
)
def test_named_semirings_count_as_built_in(name):
    """Otherwise zero skipping and the symmetric product are switched off, with the same result."""
    assert as_semiring(name).is_built_in
