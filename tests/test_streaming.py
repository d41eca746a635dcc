"""Hadoop Streaming jobs."""

import json
import os
import shlex
from collections import Counter
from pathlib import Path

import pytest
from conftest import written

MAPPER = """#!/bin/sh
tr -s ' ' '\\n' | sed 's/$/\t1/'
echo 'reporter:counter:Job,mappers,1' >&2
"""
SUM = """awk '{n[$1] += $2} END {for (k in n) print k "\\t" n[k]}'"""


def job(inputs="a", **commands):
    options = " ".join(f"--{role} {shlex.quote(line)}" for role, line in commands.items())
    return f"streaming {inputs} -o out {options}"


def test_word_count_with_hadoops_spellings(mpi):
    os.mkdir("tools")
    Path("tools/map.sh").write_text(MAPPER)
    Path("a").write_text(text := "".join(f"w{n % 50} w{n % 7}\n" for n in range(9000)))
    line = "-m mrmpi streaming -input a -output out -file tools/map.sh -mapper map.sh"
    line += " -numReduceTasks 5"
    outcome = mpi(
        2, *line.split(), "-combiner", SUM, "-reducer", SUM, "--split-size", 30_000, "--json"
    )
    assert outcome.status == 0, outcome.err
    report = json.loads(outcome.out)
    assert report["counters"] == {"Job.mappers": 3}
    assert report["shuffled_bytes"] < 5000
    assert len(list(Path("out").glob("part-*"))) == 5
    counts = [f"{word}\t{count}" for word, count in Counter(text.split()).items()]
    assert sorted(written("out").decode().splitlines()) == sorted(counts)


@pytest.mark.parametrize("locale", ["C", "en_US.UTF-8"])
def test_a_reducer_sees_keys_in_byte_order(command, monkeypatch, locale):
    monkeypatch.setenv("LC_ALL", locale)
    Path("a").write_bytes(b"k\tb\nk\x01\t\xe9\nalone\nk\ta\nK\tc\n")
    assert command(job(reducer="sed 's/\t.*/:/'")).status == 0
    assert written("out") == b"K:\nalone:\nk:\nk:\nk\x01:\n"


def test_lines_pass_unchanged_by_default(command):
    Path("a").write_bytes(b"b\t1\t\n\na\n\xe9\t\xe9\n")
    assert command(job()).status == 0
    assert written("out") == b"\na\nb\t1\t\n\xe9\t\xe9\n"


def test_each_file_gets_its_own_mapper_and_variables(command):
    Path("a").write_text("1\n")
    Path("b").write_text("2\n")
    mapper = 'printf "$mapreduce_map_input_file $map_input_file $X $my_name "; head -c 1'
    assert (
        command(job("a b", mapper=mapper, reducer="NONE") + " -cmdenv X=x -D my.name=y").status == 0
    )
    assert written("out") == b"a a x y 1\nb b x y 2\n"


def test_secondary_sort_by_key_fields(command):
    Path("a").write_text("".join(f"{n % 5}\t{n * 7 % 10}\tv\n" for n in range(10)))
    settings = "-D stream.num.map.output.key.fields=2 -D mapreduce.job.reduces=4"
    settings += " -D mapreduce.partition.keypartitioner.options=-k1,1"
    settings += " -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
    assert command(f"{job()} {settings}").status == 0
    parts = [path.read_text().splitlines() for path in Path("out").glob("part-*")]
    assert len(parts) == 4
    assert all(part == sorted(part) for part in parts)
    assert sorted(key for part in parts for key in {line[0] for line in part}) == list("01234")
    command(f"{job()} -D stream.map.output.field.separator=.").assert_refused("not supported")


def test_a_failed_command_is_shown_and_one_may_stop_early(command):
    Path("a").write_text("a line\n" * 1_500_000)
    outcome = command(job(mapper="echo oops >&2; exit 3"))
    outcome.assert_refused("mapper `echo oops >&2; exit 3`", "status 3")
    assert "\n  oops" in outcome.err
    command(job(reducer="kill -9 $$")).assert_refused("reducer", "signal 9")
    command(job(mapper="no-such-program")).assert_refused("127")
    assert os.listdir() == ["a"]
    assert command(job(mapper="head -n 1") + " --split-size 1GiB").status == 0
    assert written("out") == b"a line\n"


@pytest.mark.parametrize(
    "option", ["--accept-status 1", "-D stream.non.zero.exit.is.failure=false"]
)
def test_greps_status_can_be_accepted(command, option):
    Path("a").write_text("x\n")
    Path("b").write_text("y\n")
    command(job("a b", mapper="grep x")).assert_refused("status 1", "--accept-status 1")
    assert command(f"{job('a b', mapper='grep x')} {option}").status == 0
    assert written("out") == b"x\n"


def test_a_command_that_writes_much_before_it_reads(command):
    Path("a").write_text("a line\n" * 400_000)
    assert command(job(mapper="seq 400000 >&2; seq 400000; cat", reducer="wc -l")).status == 0
    assert written("out") == b"800000\n"


def test_shipped_files_come_first_and_are_not_input(command):
    Path("a").write_text("x\n")
    Path("sum").write_text("#!/bin/sh\ncat extra; printf 'b\\r\\n'; echo careful >&2")
    Path("extra").write_text("mine\n")
    outcome = command(job(mapper="sum") + " -file sum extra")
    assert written("out") == b"b\nmine\n"
    assert "\n  careful" in outcome.err
