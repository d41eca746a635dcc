"""wordcount, index, sort, grep, generate and run."""

import gzip
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from conftest import assert_ends, written
from hypothesis import given
from hypothesis import strategies as st

import mrmpi
from mrmpi.apps.grep import grep
from mrmpi.apps.patterns import Pattern

C_LOCALE = os.environ | {"LC_ALL": "C"}


def gnu(*command):
    return subprocess.run(command, env=C_LOCALE, capture_output=True, timeout=60)


def messy_lines(count):
    rng = random.Random(count)
    pieces = [
        b"a",
        b"b",
        b"ab",
        b"A",
        b" ",
        b"\t",
        b"\r",
        b"\0",
        b"\xe9",
        b"\xc9",
        b"1",
        b"_",
        b"{",
        b"]",
        b"-",
        b"\\",
    ]
    lines = [b"".join(rng.choices(pieces, k=rng.randint(0, 7))) for _ in range(count)]
    return b"\xef\xbb\xbf" + b"\n".join(lines) + b"no end"


@pytest.mark.parametrize(
    ("data", "want"),
    [
        (b"", b""),
        (b"\xef\xbb\xbfa a\n", b"a\t2\n"),
        (b"b\x0ba\x0c\r\nB\xc2\xa0\x1c caf\xe9 a", b"B\xc2\xa0\x1c\t1\na\t2\nb\t1\ncaf\xe9\t1\n"),
    ],
)
def test_wordcount(command, data, want):
    Path("a").write_bytes(data)
    assert command("wordcount a -o out").status == 0
    assert written("out") == want


def test_index(command):
    os.mkdir("d")
    Path("d/a.txt").write_text("x y x\n")
    Path("d/b.gz").write_bytes(gzip.compress(b"z\ny\n"))
    assert command("index d -o out").status == 0
    assert written("out") == b"x\td/a.txt\ny\td/a.txt\td/b.gz\nz\td/b.gz\n"


@pytest.mark.parametrize("options", ["", "--partitions 7 --split-size 900", "-r --partitions 3"])
@pytest.mark.parametrize("count", [0, 40, 30_000])
def test_sort_agrees_with_gnu(command, options, count):
    Path("a").write_bytes(messy_lines(count))
    assert command(f"sort a a -o out {options}").status == 0
    assert written("out") == gnu("sort", *options.split()[: "-r" in options], "a", "a").stdout


def test_text_jobs_under_mpi(mpi):
    Path("a").write_bytes(data := messy_lines(20_000))
    for job in "sort", "wordcount", "grep b+1":
        outcome = mpi(
            3, "-m", "mrmpi", *job.split(), "a", "-o", job.split()[0], "--split-size", 9000
        )
        assert outcome.status == 0, outcome.err
    assert written("sort") == gnu("sort", "a").stdout
    assert written("grep") == gnu("grep", "-aE", "b+1", "a").stdout
    counts = [b"%s\t%d" % pair for pair in Counter(data[3:].split()).items()]
    assert sorted(written("wordcount").splitlines()) == sorted(counts)


ATOMS = r"a b A ab 1 . \w \W \s \S \. \\ \{ ] é"
BRACKETS = r"[ab] [^a] []a] [^]] [a-] [\] [A-b] [[:alpha:]] [^[:space:]_] [[.-.]]"
atoms = st.sampled_from(ATOMS.split() + BRACKETS.split())
counts = st.sampled_from(["", "", "", "*", "+", "?", "{2}", "{,2}", "{1,}", "+?", "{1,2}*", "{"])
anchors = st.sampled_from(["^", "$", r"\b", r"\B"])
patterns = st.recursive(
    st.builds(str.__add__, atoms, counts),
    lambda inner: (
        st.lists(inner | anchors, min_size=2, max_size=3).map("".join)
        | st.builds("({}|{}){}".format, inner, inner | st.just(""), counts)
    ),
    max_leaves=5,
)


# These may need Python's own matcher, which is too slow for nested repetitions.
edges = st.sampled_from([r"\<", r"\>", r"\<(a|b1)", r"(\w+|_)\>"])
patterns |= st.lists(edges | st.builds(str.__add__, atoms, counts), max_size=4).map("".join)


def compare_with_grep(pattern, flag=""):
    Path("a").write_bytes(messy_lines(1500))
    pattern = pattern.encode("latin-1")
    parsed = Pattern.parse(pattern, ignore_case=flag == "i", fixed=flag == "F")
    with mrmpi.local(1) as mr:
        lines = grep(mr.read_text("a", raw=True), parsed, invert=flag == "v").collect()
    want = gnu("grep", "-a" + flag + "E" * (flag != "F"), "-e", pattern, "a")
    assert want.returncode in (0, 1), want.stderr
    assert b"".join(line + b"\n" for line in lines) == want.stdout


@given(patterns, st.sampled_from(["", "", "i", "v", "F"]))
def test_random_patterns_agree_with_gnu(pattern, flag):
    compare_with_grep(pattern, flag)


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "a|",
        "()",
        "a)",
        "ab|1_",
        "a\n^1",
        r"(a|b)\1",
        "(a)b\n(.)\\1",
        "*a",
        "a{1",
        "a{2,3}b|[1_]+ ",
        "a{0}b{2}",
        "a{33}",
        "[a_1]b",
        "b{0,1200}1",
        r"\d",
        "\r$",
    ],
)
def test_odd_patterns_agree_with_gnu(pattern):
    compare_with_grep(pattern)


def test_a_pattern_that_would_backtrack_for_ever(command):
    Path("a").write_text("a" * 5000 + " b\naab\n")
    assert command("grep '^\\<(a+)+[bc]\\>' a -o out").status == 0
    assert written("out") == b"aab\n"


@pytest.mark.parametrize(
    "pattern", ["(a", "[a", "a\\", "[b-a]", "[[:no:]]", "[:space:]", "a{2,1}", r"\1", "(" * 200]
)
def test_bad_patterns_are_refused_as_by_gnu(command, pattern):
    Path("a").write_text("a\n")
    assert gnu("grep", "-E", pattern, "a").returncode == 2
    command(["grep", pattern, "a", "-o", "out"]).assert_refused("pattern")


@pytest.mark.parametrize(
    ("option", "size"), [("--records 25001", 2_500_100), ("--text 1500kB", 1_500_000)]
)
def test_generate_is_the_same_on_any_ranks(python, option, size):
    for ranks in 1, 2:
        assert (
            python("-m", "mrmpi", "generate", *option.split(), "-o", ranks, "-n", ranks).status == 0
        )
    assert written("1") == written("2")
    assert size - 500 < len(written("1")) <= size
    assert {len(line) for line in written("1").splitlines()} == {99} or "text" in option


SCRIPT = """
import sys, mrmpi, helper
mr = mrmpi.Context()
data = mr.range(10).map(helper.pair).reduce_by_key("sum")
if sys.argv[1] == "--fine" or mr.rank == 0:
    mr.counter("limit").add(mr.limits.pool_bytes < 200 << 20)
    assert dict(data.collect()) == {0: 20, 1: 25}
"""


def test_run_passes_options_and_arguments(python):
    os.mkdir("job")
    Path("job/main.py").write_text(SCRIPT)
    Path("job/helper.py").write_text("def pair(n): return n % 2, n")
    launch = ["-m", "mrmpi", "run", "-n", "2", "--memory", "256MiB", "--json", "job/main.py"]
    report = json.loads(python(*launch, "--fine").out)
    assert (report["ranks"], report["rounds"], report["counters"]) == (2, 1, {"limit": 2})
    python(*launch, "--alone").assert_refused("different things", "collect")
    python("-m", "mrmpi", "run", "gone.py").assert_refused("gone.py")


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (
            "mr.read_text('a').map(lambda r: 1 / int(r)).write_text('out')",
            "'0' of a, byte 2",
        ),
        ("(d.reduce_by_key('sum') if mr.rank else d).count()", "different things"),
        ("mr.from_items([mr.rank / 2]).count()", "differ between ranks"),
        ("d.shuffle(partitions=1 + mr.rank).count()", "different things"),
        ("d.union(d, d).shuffle(partitioner=lambda k, n: (k + mr.rank) % n).count()", "key alone"),
        ("mr.read_text('a' * (1 + mr.rank))", "different things"),
    ],
)
def test_a_script_fails_with_one_message(mpi, body, phrase):
    Path("a").write_text("1\n0\n2\n")
    script = f"import mrmpi\nwith mrmpi.Context() as mr:\n d = mr.from_items([(1, 1)])\n {body}"
    outcome = mpi(3, "-c", script)
    assert outcome.status != 0
    assert phrase in outcome.err
    assert outcome.err.count("mrmpi.errors.") == 1
    assert os.listdir() == ["a"]


def test_keys_meet_whatever_the_hash_seed(mpi):
    script = """if True:
        import mrmpi
        with mrmpi.Context() as mr:
            assert len(set(mr.from_local([hash("foo")]).collect())) == 4
            pairs = mr.from_local([("foo", 1)] * 50)
            assert pairs.reduce_groups(lambda k, v: [(k, sum(v))]).collect() == [("foo", 200)]
    """
    outcome = mpi(4, "-c", script, env={"PYTHONHASHSEED": "random"})
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize(("ranks", "ending"), [("1", "SIGINT"), ("2", "SIGINT"), ("1", "SIGHUP")])
def test_ctrl_c_leaves_nothing(ranks, ending):
    if signal.getsignal(signal.Signals[ending]) == signal.SIG_IGN:
        pytest.skip(f"the tests were started with {ending} ignored")
    Path("a").write_text("x\n")
    os.mkdir("scratch")
    mapper = f"echo $$ > {Path.cwd()}/new; mv {Path.cwd()}/new {Path.cwd()}/pid; exec sleep 100"
    line = [
        "-m",
        "mrmpi",
        "streaming",
        "a",
        "-o",
        "out",
        "-file",
        "a",
        "--scratch",
        "scratch",
        "-n",
    ]
    with subprocess.Popen(
        [sys.executable, *line, ranks, "--mapper", mapper], stdin=subprocess.DEVNULL
    ) as job:
        while not Path("pid").exists() and job.poll() is None:
            time.sleep(0.05)
        job.send_signal(signal.Signals[ending])
    assert sorted(os.listdir()) == ["a", "pid", "scratch"]
    assert not os.listdir("scratch")
    assert_ends("pid")
