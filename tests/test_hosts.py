"""Stores on hosts' own disks, and disks that fill. Each host has its own name and mounts."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import LAUNCHERS, execute, written

import mrmpi
from mrmpi.errors import OutputError

# Every host sees its own folder, hosts/NAME, at disks/.
ENTER = 'hostname "$0" && mount --bind "hosts/$0" disks && exec "$@"'
ON_DISKS = "--disks disks/one,disks/two"


@pytest.fixture
def namespaces():
    if execute("unshare", "--uts", "--mount", "true").status:
        pytest.skip("giving a host its own name and mounts needs root")


@pytest.fixture
def on_hosts(namespaces):
    """Run `mrmpi ...` with a rank for each letter, on the host of that name."""
    os.mkdir("disks")

    def launch(hosts, line):
        words = []
        for host in hosts:
            for disk in "one", "two":
                Path("hosts", host, disk).mkdir(parents=True, exist_ok=True)
            enter = ["unshare", "--uts", "--mount", "sh", "-c", ENTER, host]
            words += [":", "-n", 1, *enter, sys.executable, "-m", "mrmpi", *line.split()]
        return execute(*LAUNCHERS["mpich"], *words[1:])

    return launch


def succeeded(outcome):
    assert outcome.status == 0, outcome.err
    return outcome


def copies_of(store):
    """For each shard, where its copies really are."""
    return [
        [
            Path("hosts", copy["host"], Path(copy["path"]).relative_to(Path("disks").absolute()))
            for copy in shard["copies"]
        ]
        for shard in json.loads(Path(store, "manifest.json").read_text())["shards"]
    ]


def assert_copies(store, count):
    shards = copies_of(store)
    assert sorted(Path("hosts").rglob("*.h5")) == sorted(path for s in shards for path in s)
    for paths in shards:
        assert len({path.parts[1] for path in paths}) == count
        assert len({path.read_bytes() for path in paths}) == 1


def flip(path, share):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 4
    path.write_bytes(data)


@pytest.fixture
def matrix():
    np.save("a", a := np.random.default_rng(0).integers(-99, 99, (60, 60)))
    return a


def test_two_copies_survive_a_lost_folder_and_flipped_bytes(on_hosts, matrix):
    def assert_square(hosts):
        outcome = succeeded(on_hosts(hosts, "matmul s s -o c.npy --overwrite --verify"))
        np.testing.assert_array_equal(np.load("c.npy"), matrix @ matrix)
        return outcome.err

    succeeded(on_hosts("abc", f"convert a.npy -o s --block 8 --copies 2 {ON_DISKS}"))
    assert_copies("s", 2)
    assert {path.parts[2] for paths in copies_of("s") for path in paths} == {"one", "two"}
    assert "repair" not in assert_square("abcd")

    shutil.rmtree("hosts/b")
    assert "store repair" in assert_square("abc")
    on_hosts("abc", "store check s").assert_refused("on b is missing")
    succeeded(on_hosts("abc", "store repair s"))
    assert_copies("s", 2)

    rng = np.random.default_rng(1)
    for paths in copies_of("s"):
        flip(paths[rng.integers(2)], rng.random())
    assert_square("aabc")
    report = json.loads(succeeded(on_hosts("abc", "store repair s --json")).out)
    assert report["repaired"] == len(copies_of("s"))
    assert_copies("s", 2)

    shutil.rmtree("hosts/c")  # This host is gone for good.
    assert_square("ab")
    succeeded(on_hosts("abd", "store repair s"))
    assert_copies("s", 2)
    succeeded(on_hosts("abd", "store delete s"))
    assert not [*Path("hosts").glob("*/*/*"), *Path().glob("s")]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: flip(path, 0.6)])
def test_with_one_copy_the_error_names_the_shard(harm, on_hosts, matrix):
    succeeded(on_hosts("ab", f"convert a.npy -o s --block 8 {ON_DISKS}"))
    harm(shard := copies_of("s")[-1][0])
    on_hosts("ab", "matmul s s -o c.npy").assert_refused(shard.name, f"on {shard.parts[1]}")
    on_hosts("ab", "store repair s").assert_refused(shard.name, "no good copy")
    assert not os.path.exists("c.npy")


def test_records_are_read_where_they_are_or_fetched(on_hosts):
    Path("write.py").write_text("""
import mrmpi
with mrmpi.Context() as mr:
    mr.range(9000, splits=8).map(lambda n: (n, str(n))).write_store("s", overwrite=True)
""")
    Path("read.py").write_text("""
import mrmpi
with mrmpi.Context() as mr:
    assert mr.read_store("s").collect() == [(n, str(n)) for n in range(9000)]
""")
    for _ in range(2):  # The second run must delete the first one's shards.
        succeeded(on_hosts("ab", f"run --copies 2 {ON_DISKS} write.py"))
    assert_copies("s", 2)
    local = json.loads(succeeded(on_hosts("ab", "run --json read.py")).out)["shuffled_bytes"]
    for paths in copies_of("s"):
        flip(paths[0], 0.5)
    fetched = json.loads(succeeded(on_hosts("abc", "run --json read.py")).out)["shuffled_bytes"]
    assert local == 0 < fetched
    on_hosts("c", "run read.py").assert_refused("where the job has no rank")


def test_copies_beside_the_manifest(command, matrix):
    assert "one host" in succeeded(command("convert a.npy -o s --block 8 --copies 2")).err
    flip(bad := sorted(Path("s").glob("shard-*0.h5"))[0], 0.6)
    succeeded(command("convert s -o b.npy"))
    np.testing.assert_array_equal(np.load("b.npy"), matrix)
    command("store check s").assert_refused(bad.name)
    succeeded(command("store repair s"))
    succeeded(command("store check s"))


def test_only_a_stores_own_folder_deletes_its_shards(command):
    succeeded(command("generate --shape 20 20 -o s --disks disk"))
    shutil.copytree("s", "copy")
    os.rename("s", "renamed")
    assert "only a copy" in succeeded(command("store delete copy")).err
    succeeded(command("store check renamed"))
    succeeded(command("store delete renamed"))
    assert not os.listdir("disk")


def test_copies_of_a_plain_file_are_refused(command, matrix):
    command("convert a.npy -o b.npy --copies 2").assert_refused("--copies", "store")


@pytest.mark.parametrize(
    ("job", "name"),
    [("generate --shape {} 100", "m"), ("generate --shape {} 100", "m.h5"), ("sort {}", "sorted")],
)
def test_a_full_disk_is_an_error_that_keeps_the_old_result(job, name, namespaces):
    for lines in 10, 5000:
        Path(str(lines)).write_text(("x" * 799 + "\n") * lines)
    os.mkdir("small")
    # The disk fills while the job runs, after any check of its free space.
    liar = "import shutil, sys; usage = shutil.disk_usage('.'); shutil.disk_usage = lambda _: usage"
    mrmpi = f'{sys.executable} -c "{liar}; import mrmpi.cli.main as m; m.main()"'
    outcome = execute(
        *("unshare", "--mount", "sh", "-c"),
        f"""mount -t tmpfs -o size=1m none small && {mrmpi} {job.format(10)} -o small/{name}
        cp -a small before; {mrmpi} {job.format(5000)} -o small/{name} --overwrite
        status=$?; diff -r small before && exit $status; exit 99""",
    )
    outcome.assert_refused("No space left", name)
    assert outcome.status == 1, outcome.out


def test_a_full_disk_for_checkpoints_costs_only_them(namespaces):
    os.mkdir("small")
    Path("in").write_text(text := "".join(f"{n:07}\n" for n in range(200_000)))
    line = "sort in -o out --checkpoint small --checkpoint-every 0 --split-size 100kB"
    mount = "mount -t tmpfs -o size=64k none small"
    outcome = execute(
        "unshare", "--mount", "sh", "-c", f"{mount} && {sys.executable} -m mrmpi {line}"
    )
    assert "going on without: " in succeeded(outcome).err
    assert written("out").decode() == text


def test_two_jobs_cannot_write_one_output(matrix):
    with mrmpi.local() as first, first.create_matrix("m", (60, 60), int) as out:
        with mrmpi.local() as second, pytest.raises(OutputError, match="another job is writing"):
            second.range(3).write_text("m", overwrite=True)
        out.write(first.read_blocks(matrix))
        out.commit()
        np.testing.assert_array_equal(first.read_blocks("m").collect()[0][1], matrix)
