"""The HDF5 files for which the library alone gives wrong numbers in silence."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from mrmpi import open_matrix
from mrmpi.errors import InputError

X = np.arange(1.0, 17).reshape(4, 4)


def save(name, key="x", data=X, **options):
    with h5py.File(name, "a") as file:
        file.create_dataset(key, data=data, **options)
    return name


def stack(names, rows=slice(None)):
    layout = h5py.VirtualLayout((4 * len(names), 4), float)
    for number, name in enumerate(names):
        layout[4 * number : 4 * number + 4] = h5py.VirtualSource(name, "x", (4, 4))[rows]
    with h5py.File("whole.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return "whole.h5"


def test_a_virtual_dataset_without_its_source_is_refused():
    matrix = open_matrix(stack([save("part.h5")]))
    np.testing.assert_array_equal(matrix, X)
    os.remove("part.h5")
    for read in lambda: matrix[:, :], lambda: open_matrix("whole.h5"):
        with pytest.raises(InputError, match=r"whole\.h5"):
            read()


@pytest.mark.parametrize("rows", [slice(None), slice(0, 4)])
@pytest.mark.parametrize("chunks", [None, (1, 4)])
def test_a_source_that_is_too_small_is_refused(rows, chunks):
    with pytest.raises(InputError, match="smaller than the part"):
        open_matrix(stack([save("part.h5", data=X[:2], chunks=chunks)], rows))


def test_more_sources_than_open_files(python):
    stack([save(f"{number}.h5") for number in range(80)])
    convert = "-m", "mrmpi", "convert", "whole.h5", "-o", "out.npy"
    python(*convert, under=["prlimit", "--nofile=64"]).assert_refused("81 files", "ulimit -n")
    assert python(*convert, under=["prlimit", "--nofile=64:"]).status == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.tile(X, (80, 1)))


def test_what_was_never_written_is_zero():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (4, 4), float, chunks=(2, 4), fill_time="never")[:2] = 5
    matrix = open_matrix("a.h5")
    np.full((4, 4), 777.0)  # NumPy hands this memory out next.
    assert matrix[:, :].tolist() == [[5] * 4] * 2 + [[0] * 4] * 2


def test_external_storage(command, monkeypatch):
    Path("elsewhere").mkdir()
    path = Path(save("a.h5", external=[("raw.npy", 8, h5py.h5f.UNLIMITED)])).absolute()
    np.testing.assert_array_equal(open_matrix(path), X)
    command("convert a.h5 -o raw.npy --overwrite").assert_refused("also an input")
    os.truncate("raw.npy", X.nbytes)
    with pytest.raises(InputError, match="ends too early"):
        open_matrix(path)
    monkeypatch.chdir("elsewhere")
    Path("raw.npy").write_bytes(bytes(999))
    with pytest.raises(InputError, match="working folder"):
        open_matrix(path)


def test_links_and_relative_names_lead_to_the_right_dataset(monkeypatch):
    save(save("target.h5", chunks=True), "alias", -X, chunks=True)
    with h5py.File("links.h5", "w") as file:
        file["outside"] = h5py.ExternalLink("target.h5", "/x")
        file["alias"] = h5py.SoftLink("/outside")
    np.testing.assert_array_equal(open_matrix("links.h5:/alias"), X)
    with h5py.File("links.h5") as links, h5py.File("target.h5") as target:
        np.testing.assert_array_equal(open_matrix(links["alias"]), X)
        Path("elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        save("target.h5", data=-X)
        np.testing.assert_array_equal(open_matrix(target["x"]), X)


def test_a_locked_file_is_not_taken_for_a_damaged_one(command):
    np.save("a.npy", X)
    before = Path(save(save("many.h5"), "y")).read_bytes()
    hold = "import h5py; file = h5py.File('many.h5', 'r+'); input('held\\n')"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        outcome = command("convert a.npy -o many.h5 --overwrite")
        holder.communicate(b"\n")
    outcome.assert_refused("cannot lock", "it stays")
    assert Path("many.h5").read_bytes() == before
