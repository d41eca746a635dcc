"""What matters on many hosts, as far as threads and one host can show it."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import execute

import mrmpi
from mrmpi.doctor.findings import Problem, findings
from mrmpi.doctor.probes import Launch, Rank
from mrmpi.engine import host
from mrmpi.engine.launcher import slurm_scratch
from mrmpi.engine.mpi import Library
from mrmpi.engine.worker import Worker
from mrmpi.errors import BudgetError, InputError
from mrmpi.io import lines, market
from mrmpi.io.formats import Format
from mrmpi.io.output import disk_bytes
from mrmpi.matmul import multiply, schedule
from mrmpi.matmul.tiled import TiledProduct
from mrmpi.slurm import allocation
from mrmpi.slurm.allocation import first_nodes


@pytest.fixture
def on_hosts(monkeypatch):
    """A local context whose ranks take themselves to be on these hosts."""

    def context(names, **settings):
        take_seats = Worker.take_seats
        seats = [host.Seat(name, frozenset([0])) for name in names]
        monkeypatch.setattr(Worker, "take_seats", lambda self, _: take_seats(self, seats))
        return mrmpi.local(len(names), **settings)

    return context


@pytest.mark.parametrize("buffer_bytes", [48_000, None])
def test_a_value_crosses_to_another_host_once(on_hosts, buffer_bytes):
    data = np.random.default_rng(0).integers(0, 256, (40, 20_000), np.uint8)

    def to_all(numbers):
        for number in numbers:
            yield np.arange(6), mrmpi.Repeated(data[number, None], np.zeros(6, int))

    with on_hosts("aaabbb", buffer_bytes=buffer_bytes, backups=False) as mr:
        sums = (
            mr.range(40, splits=6)
            .map_batches(to_all)
            .reduce_batches(
                lambda groups: (groups.keys, [int(rows.sum()) for _, rows in groups]),
                partitioner=lambda keys, _: keys,
            )
        )
        assert sorted(sums.collect()) == [(key, int(data.sum())) for key in range(6)]
        sent = np.array([worker.traffic.bytes_to for worker in mr._team.workers])
    assert 1 <= (sent[:3, 3:].sum() + sent[3:, :3].sum()) / data.nbytes < 1.1


def test_a_product_on_hosts_of_several_ranks(on_hosts):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 256, 256)).astype(float)
    with on_hosts("aaaabbbbccccdddd") as mr:
        product = TiledProduct(mr, a, b, None, "plus-times", block=32)
        np.testing.assert_array_equal(product.run(), a @ b)
    assert product.plan.schedule.layout.patch == (2, 2)


def test_a_large_tile_is_summed_in_parts(monkeypatch):
    monkeypatch.setattr(schedule, "_LEAST_SUMMED", 1)
    a = np.random.default_rng(0).integers(-9, 9, (23, 900)).astype(float)
    with mrmpi.local(3) as mr:
        product = TiledProduct(mr, a, a.T, "c.npy", "plus-times", block=3)
        product.run(verify=True)
    assert product.plan.schedule.sum_rounds > 1
    np.testing.assert_array_equal(np.load("c.npy"), a @ a.T)


def test_many_ranks_join_their_checks_in_groups(monkeypatch):
    from mrmpi.matmul.operands import fold

    monkeypatch.setattr("mrmpi.matmul.operands._MOST_GATHERED", 2)
    with mrmpi.local(5) as mr:
        assert fold(mr, 23, lambda n: n * n, lambda x, y: x + y) == sum(n * n for n in range(23))


@pytest.fixture
def tiny_spans(monkeypatch):
    monkeypatch.setattr(lines, "_LEAST_SPAN_BYTES", 64)
    monkeypatch.setattr(market, "_WRITTEN_ENTRIES", 16)


def read_market(path):
    with mrmpi.local(3) as mr:
        [(_, block)] = mr.read_blocks(path).collect()
    return block


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\n\n% note\n"])
@pytest.mark.parametrize("sparse", [False, True])
def test_ranks_share_a_matrix_market_file(tiny_spans, sparse, ending):
    import scipy.io
    import scipy.sparse

    a = np.random.default_rng(0).integers(-3, 3, (30, 30))
    a += a.T
    scipy.io.mmwrite("a.mtx", scipy.sparse.coo_array(a) if sparse else a, symmetry="symmetric")
    Path("a.mtx").write_text(Path("a.mtx").read_text().replace("\n", ending), newline="")
    assert len(lines.TextFile("a.mtx", Path("a.mtx")).spans()) > 2
    np.testing.assert_array_equal(read_market("a.mtx"), a)
    with mrmpi.local(3) as mr:
        multiply(a, a[:, :7], "c.mtx", context=mr)
    np.testing.assert_array_equal(scipy.io.mmread("c.mtx"), a @ a[:, :7])


@pytest.mark.parametrize(
    ("last", "phrase"),
    [("2 1 x\n", "line 302"), ("", "299 of 300"), ("2 1 1\n" * 2, "more than"), ("1 2 1", "both")],
)
def test_faults_are_found_across_spans(tiny_spans, last, phrase):
    head = "%%MatrixMarket matrix coordinate real symmetric\n2 2 300\n"
    Path("a.mtx").write_text(head + "2 1 1\n" + "1 1 1\n" * 298 + last)
    with pytest.raises(InputError, match=phrase):
        read_market("a.mtx")


def test_repeats_join_in_the_files_order(tiny_spans):
    head = "%%MatrixMarket matrix coordinate integer general\n1 1 400\n"
    Path("a.mtx").write_text(head + "".join(f"1 1 {n}\n" for n in range(400)))
    with mrmpi.local(4) as mr:
        # It gives 399 only if each value meets the one after it.
        blocks = mr.read_blocks("a.mtx", merge=lambda x, y: np.where((x >= 0) & (x < y), y, -1))
        assert blocks.collect()[0][1].tolist() == [[399]]


def test_the_disk_for_text_is_enough(command):
    np.save("a", -np.random.default_rng(0).random((40, 40), np.float32) / 1e9)
    assert command("convert a.npy -o a.mtx").status == 0
    peak = os.path.getsize("a.npy") + 2 * os.path.getsize("a.mtx")
    assert peak <= disk_bytes(Format.MARKET, (40, 40), np.dtype("f4")) < 1.2 * peak


def test_a_series_keeps_its_points_when_a_node_is_lost(monkeypatch, command):
    workers = {"a": 1, "b": 1}
    monkeypatch.setattr(allocation, "is_allocated", lambda: True)
    monkeypatch.setattr(allocation, "workers", lambda: workers)
    monkeypatch.setattr(
        allocation, "srun_line", lambda _, line: [sys.executable, "-m", "mrmpi", *line]
    )
    Path("s.toml").write_text("side = 8\nm = [4, 16]")
    assert command("experiment s.toml -o out --part 1 2").status == 0
    del workers["b"]
    assert command("experiment s.toml -o out").status == 0
    done, skipped = Path("out/results.csv").read_text().splitlines()[1:]
    assert ("do not fit" in done, "2 ranks do not fit" in skipped) == (False, True)


def test_a_lone_plan_needs_no_network(command):
    assert command("matmul --plan --network 192.168.2.0/24").status == 0


def test_scratch_comes_from_slurm(monkeypatch, tmp_path):
    for name in "SLURM_TMPDIR", "SLURM_SCRATCH":
        monkeypatch.delenv(name, raising=False)
    Path("slurm.conf").write_text(f"#TmpFS=/\ntmpfs={tmp_path} # local\n")
    for name, value in ("SLURM_JOB_ID", "1"), ("TMPDIR", "/tmp"), ("SLURM_CONF", "slurm.conf"):
        monkeypatch.setenv(name, value)
    assert slurm_scratch() == tmp_path
    os.mkdir("own")
    monkeypatch.setenv("SLURM_TMPDIR", "own")
    assert slurm_scratch() == Path("own")


def test_an_argument_beats_the_environment(monkeypatch, command):
    monkeypatch.setenv("MRMPI_MEMORY", "100MiB")
    command("matmul --random 4").assert_refused("100.0 MiB")
    assert command("matmul --random 4 --memory 300MiB").status == 0
    monkeypatch.setenv("MRMPI_MEMORY", "lots")
    command("matmul --random 4").assert_refused("MRMPI_MEMORY")


def test_one_rank_without_the_network_ends_the_rest(launcher):
    rank = ["-n", 1, sys.executable, "-m", "mrmpi.matmul", "--network"]
    execute(*launcher, *rank, "lo", ":", *rank, "nowhere").assert_refused("'nowhere'", "lo (127")


def test_ranks_are_spread_over_the_nodes_that_are_asked_for():
    nodes = {"a": 4, "b": 4, "c": 4}
    assert first_nodes(nodes, None, 6) == {"a": 4, "b": 2}
    assert first_nodes(nodes, 3, 7) == {"a": 3, "b": 2, "c": 2}
    assert first_nodes({"a": 8, "b": 8, "c": 2}, 3, 18) == {"a": 8, "b": 8, "c": 2}
    for count, ranks in (None, 13), (2, 9), (3, 2):
        with pytest.raises(BudgetError, match="do not fit"):
            first_nodes(nodes, count, ranks)


def test_init_keeps_what_the_user_changed(command):
    assert command("slurm init").status == 0
    assert sys.executable in Path("jobs/slurm/thesis/profile.sh").read_text()
    for name in "profile.sh", "matmul.sbatch":
        Path("jobs/slurm", name).write_text("mine")
    command("slurm init").assert_refused("matmul.sbatch", "--overwrite")
    assert command("slurm init --overwrite").status == 0
    assert Path("jobs/slurm/profile.sh").read_text() == "mine"
    assert "run_mrmpi matmul" in Path("jobs/slurm/matmul.sbatch").read_text()
    command("slurm run doctor").assert_refused("sbatch")


@pytest.mark.parametrize(
    ("spec", "phrase"),
    [("network=10", "10Gbit"), ("nodes=0", "nodes"), ("gflops=nan", "gflops"), ("x=1", "no 'x'")],
)
def test_a_bad_cluster_is_refused(spec, phrase, command):
    command(f"matmul --plan --cluster {spec}").assert_refused(phrase)


def test_a_plan_predicts_a_cluster_that_is_not_here(command):
    line = "matmul --random 65536 --plan -n 60 --memory 1200MB --json --cluster nodes=15,gflops=1"
    predicted = json.loads(command(line).out)["predicted_seconds"]
    assert predicted["total"] == pytest.approx(2 * 65536**3 / 60e9, rel=0.03)


HEALTHY = Rank(
    *("a", frozenset([0]), 1, 1, "openblas", "SkylakeX", False, "avx512f", 1 << 30, 8 << 30),
    *(Path("/scratch"), "xfs", 1 << 40, True, {"eth0": 1000, "eth1": 10_000}, {"eth1": 10**9}),
    *(50, 1e9, 1e8),
)
MATCHED = Launch(Library("Open MPI", "5.0"), "/bin/mpiexec", "Open MPI", "pmix")


@pytest.mark.parametrize(
    ("launch", "rank", "remedy"),
    [
        ({"made_for": "MPICH"}, {}, "MPI4PY_LIBMPI"),
        ({"srun_plugin": ""}, {}, "built for SLURM"),
        ({"library": "no MPI could be loaded; load one"}, {}, "load one"),
        ({}, {"own_cores": 0.25}, "--bind-to none"),
        ({}, {"threads": 8}, "OMP_NUM_THREADS"),
        ({}, {"kernel": "Haswell", "forced_kernel": True}, "OPENBLAS_CORETYPE"),
        ({}, {"host_bytes": 1 << 29}, "lower --memory"),
        ({}, {"scratch_kind": "nfs4"}, "--scratch"),
        ({}, {"scratch_kind": "tmpfs"}, "--scratch"),
        ({}, {"sees_folder": False}, "shared file system"),
        ({}, {"sent": {"eth0": 10**9}}, "--network eth1"),
        ({}, {"sent": {"eth0": 10**9, "eth1": 10**9}}, "--network eth1"),
    ],
)
def test_each_problem_has_its_remedy(launch, rank, remedy):
    def problems(launch, rank):
        found = findings(launch, [rank, rank._replace(host="b")])
        return [finding for finding in found if isinstance(finding, Problem)]

    assert not problems(MATCHED, HEALTHY)
    [problem] = problems(MATCHED._replace(**launch), HEALTHY._replace(**rank))
    assert remedy in problem.remedy
