"""An output must not become an input of the next run."""

import os
from pathlib import Path

import pytest
from conftest import written

import mrmpi
from mrmpi.errors import OutputError


@pytest.fixture(autouse=True)
def input_directory(in_empty_folder):
    os.makedirs("in/deep")
    os.symlink("in", "link")
    Path("in/a.txt").write_text("a\n")


@pytest.mark.parametrize(
    ("source", "output"),
    [("in", "in/out"), ("in", "link/deep/out"), ("link/*", "in/out"), ("in/**", "in/deep/out")],
)
def test_an_output_that_the_input_would_include_is_refused(source, output):
    with mrmpi.local(2) as mr, pytest.raises(OutputError, match="inside the input"):
        mr.read_text(source).map(len).cache().write_store(output)
    assert not os.path.exists(output)


@pytest.mark.parametrize(
    ("source", "output"),
    [("in", "in2"), ("in", "in/_out"), ("in/*.txt", "in/out"), ("in/a.txt", "in/out")],
)
def test_an_output_that_the_input_leaves_out_is_written(source, output, command):
    assert command(["sort", source, "-o", output]).status == 0
    assert written(output) == b"a\n"


def test_a_command_refuses_it_once_under_mpi(mpi):
    mpi(2, "-m", "mrmpi", "wordcount", "in", "-o", "in/out").assert_refused("inside the input")
