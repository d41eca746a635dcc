"""No rank passes `--memory`, or the plan's prediction."""

import json
import os
import shutil
from pathlib import Path

import llvmlite
import pytest


@pytest.fixture
def report(python):
    def run(line):
        name, *rest = line.split()
        uncached = {"XDG_CACHE_HOME": os.devnull}  # Compiling takes the most memory.
        outcome = python("-m", "mrmpi", name, "--json", *rest, env=uncached)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.mark.parametrize(
    ("dtype", "suffix", "options"),
    [("float64", ".npy", ""), ("int64", "", "--semiring min-plus"), ("complex128", ".h5", "")],
)
def test_a_product_stays_within_its_plan(dtype, suffix, options, report):
    report(f"generate --shape 3000 700 --dtype {dtype} -o a{suffix}")
    report(f"generate --shape 700 3000 --dtype {dtype} -o b{suffix}")
    line = f"matmul a{suffix} b{suffix} -o c{suffix} {options} --memory 216MiB -n 2 --verify"
    plan, measured = report(f"{line} --plan"), report(line)
    assert plan["passes"] > 1
    assert measured["spilled_bytes"] == 0
    assert measured["peak_memory_bytes"] <= plan["peak_memory_bytes"] <= 216 << 20


def test_a_long_inner_dimension_takes_no_more(report):
    peaks = []
    for inner in 4096, 65536:
        report(f"generate --shape 256 {inner} --dtype float32 -o a{inner}.npy")
        report(f"generate --shape {inner} 256 --dtype float32 -o b{inner}.npy")
        line = f"matmul a{inner}.npy b{inner}.npy -o c{inner}.npy --block 256 -n 2"
        peaks.append(report(line)["peak_memory_bytes"])
    assert peaks[1] < peaks[0] + (8 << 20)


@pytest.mark.parametrize("job", ["sort", "wordcount", "streaming --partitions 2"])
def test_a_text_job_spills_to_stay_within_its_memory(job, report):
    report("generate --records 1500000 -o lines")
    measured = report(f"{job} lines -o out --memory 224MiB -n 2")
    assert measured["spilled_bytes"] > 100_000_000
    assert measured["peak_memory_bytes"] <= 224 << 20


def test_paths_spill_to_stay_within_their_memory(report):
    report("generate --shape 3600 3600 --dtype float32 --range 1 9 -o graph")
    measured = report("apsp graph -o distances --memory 216MiB -n 2")
    assert measured["spilled_bytes"] > 0
    assert measured["peak_memory_bytes"] <= 216 << 20


def test_one_key_with_two_gigabytes_of_values(report):
    Path("job.py").write_text("""if True:
        import mrmpi, numpy as np
        pairs = mrmpi.Context().range(2000).map(lambda n: ("one", np.full(125_000, n)))
        totals = pairs.reduce_groups(lambda key, values: [sum(map(np.sum, values))])
        assert totals.collect() == [125_000 * sum(range(2000))]
    """)
    assert report("run -n 2 --memory 384MiB job.py")["peak_memory_bytes"] <= 384 << 20


@pytest.fixture
def freshly_installed_llvm(tmp_path, monkeypatch):
    """One large write puts a file in the page cache as huge folios, if Linux supports that."""
    shutil.copytree(
        Path(llvmlite.__file__).parent,
        tmp_path / "packages" / "llvmlite",
        copy_function=lambda source, target: Path(target).write_bytes(Path(source).read_bytes()),
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    yield
    shutil.rmtree(tmp_path / "packages")


@pytest.mark.usefixtures("freshly_installed_llvm")
def test_the_first_compilation_fits_beside_a_full_pool(report):
    Path("job.py").write_text("""if True:
        import h5py, mrmpi, pyarrow
        numbers = mrmpi.Context().range(10_000_000, splits=20).cache()
        assert numbers.count() == 10_000_000
        pairs = numbers.map_batches(lambda batch: (batch[:100] % 10, batch[:100]))
        assert pairs.reduce_by_key("sum").count() == 10
    """)
    measured = report("run -n 2 --memory 200MiB job.py")
    assert measured["spilled_bytes"] > 0
    assert measured["peak_memory_bytes"] <= 200 << 20
