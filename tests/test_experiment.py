"""Series of products."""

import csv
import os
from pathlib import Path

import pytest
from conftest import execute

from mrmpi.experiment.series import read_series
from mrmpi.matmul.variants import Scheme, Variant

SERIES = """\
side = 24
ranks = 1
[[sweep]]
name = "small"
variant = ["d", "f-prime"]
configuration = "default"
M = 1152
m = "2^4"
[[sweep]]
name = "large"
side = [200000]
M = "2^40"
"""


def rows():
    with open("out/results.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_a_series_resumes_skips_and_plots(command):
    Path("s.toml").write_bytes(SERIES.replace("\n", "\r\n").encode("utf-8-sig"))
    assert command("experiment s.toml -o out --only variant=d").status == 0
    [first] = rows()
    outcome = command("experiment s.toml -o out")
    assert outcome.status == 0, outcome.err
    assert "variant=d" not in outcome.err
    d, f_prime, large = rows()
    assert d["run"] == first["run"]
    assert [d[name] for name in ("K", "multiply_rounds", "rounds")] == ["2", "3", "6"]
    assert (f_prime["rounds"], f_prime["records"]) == ("4", str(36 * 2 * (2 + 3 + 3 + 1)))
    assert 0 < float(d["I_reduce"]) < 1
    assert 0 < float(d["round_seconds"]) < float(d["seconds"])
    assert "TiB of disk" in large["skipped"]
    assert sorted(os.listdir("out")) == ["history", "points", "results.csv", "small.png"]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("side = ", "s.toml"),
        ("m = 4", "side of the matrices"),
        ("side = 8\nvariants = 'a'", "no setting 'variants'"),
        ("side = 8\nvariant = ['a', 'z']", "cannot be 'z'"),
        ("side = 8\nm = 2.5", "2^12"),
        ("side = 8\nname = '../x'", "letters"),
        ("side = 8\nsweep = 3", "s.toml"),
        (f"side = {[*range(1, 200)]}\nm = {[*range(2, 200)]}", "1 to 10000"),
        ("side = 8\nsemiring = 'nope'", "no semiring 'nope'"),
    ],
)
def test_a_bad_series_is_refused(text, phrase, command):
    Path("s.toml").write_text(text)
    outcome = command("experiment s.toml -o out")
    assert outcome.status == 1
    assert phrase in outcome.err.partition("mrmpi: error:")[2]


def test_points_from_other_settings_are_not_mixed_in(command):
    Path("s.toml").write_text("side = 8\nm = [4, 16]")
    command("experiment s.toml -o out -n 1 --only m=4")
    command("experiment s.toml -o out -n 1 --memory 300MiB --only m=16")
    assert [(row["m"], row["memory"]) for row in rows()] == [("16", str(300 << 20))]
    command("experiment s.toml -o out --only m=17").assert_refused("no point")


def test_a_folder_with_other_files_is_refused(command):
    Path("results.csv").touch()
    command("experiment laptop -o .").assert_refused("other files")


def schemes(series):
    points = [point for sweep in read_series(series, {}) for point in sweep.points]
    return [Scheme.of(Variant(p.variant, p.m, p.M), (p.side,) * 3) for p in points]


def test_the_shipped_series():
    assert [len(schemes(f"series-{n}")) for n in (1, 2, 3, 4)] == [6 * 9 * 2, 6, 4, 4]
    assert [schemes(f"series-{n}")[0].K for n in (2, 3, 4)] == [4, 1, 8]
    assert {1, 4, 16} <= {scheme.multiply_rounds for scheme in schemes("laptop")}
    assert 2 in {scheme.sum_rounds for scheme in schemes("laptop")}
    assert schemes("questions")


def test_an_invalid_point_fails_and_the_others_run(command):
    Path("s.toml").write_text("side = 8\nM = [4, 64]\nmemory = ['1MiB', '300MiB']")
    command("experiment s.toml -o out -n 1").assert_refused("2 of 4 points failed", "minimum")
    outcomes = [[name for name in ("failed", "skipped", "seconds") if row[name]] for row in rows()]
    assert outcomes == [["failed"], ["skipped"], ["failed"], ["seconds"]]


def test_a_point_is_not_skipped_for_the_words_of_its_error(command):
    Path("s.toml").write_text("side = 8\nsemiring = 'No space left of disk --memory'")
    command("experiment s.toml -o out -n 1").assert_refused("1 of 1 points failed")
    assert "no semiring" in rows()[0]["failed"]


def test_a_point_that_fills_the_disk_fails(python):
    if execute("unshare", "--mount", "true").status:
        pytest.skip("mounting a small file system needs root")
    os.mkdir("small")
    Path("s.toml").write_text("side = 512\nvariant = 'tiled'")
    # The check of free space passes, as if another program filled the disk afterwards.
    Path("sitecustomize.py").write_text(
        "import shutil\nusage = shutil.disk_usage('/')\nshutil.disk_usage = lambda _: usage"
    )
    script = 'mount -t tmpfs -o size=1m none small && { "$@"; s=$?; cp -r small/out .; exit $s; }'
    outcome = python(
        *("-m", "mrmpi", "experiment", "s.toml", "-o", "small/out", "-n", 1),
        env={"PYTHONPATH": os.getcwd()},
        under=["unshare", "--mount", "sh", "-c", script, "sh"],
    )
    outcome.assert_refused("No space left")
    assert "No space left" in rows()[0]["failed"]
