"""The thesis's cluster on one machine, with a real SLURM: `make cluster`. It needs root.

Each node has its own processes, name, interfaces and /srv. All other files are shared. The
networks have no route outside, and the kernel removes everything once this process has ended.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = Path(__file__).absolute().parents[1] / "jobs/slurm"
NETWORKS = {"mgmt": (1, 1000), "data": (2, 10_000)}  # the third byte of each, and its Mbit/s
SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = "slurmctld", "slurmd", "sbatch", "munged", "ip", "tc", "unshare", "nsenter"
# In place of the real cluster's: no cgroups, nodes that claim cores, and quick timeouts.
SETTINGS = {
    "SlurmUser": "root",
    "StateSaveLocation": "/run/state",
    "SlurmdSpoolDir": "/run/spool",
    "SlurmctldLogFile": "{folder}/slurmctld.log",
    "SlurmdLogFile": "{folder}/%n.log",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "SlurmdParameters": "config_overrides",
    "SlurmdTimeout": "{patience}",
    "MessageTimeout": "{half_patience}",
    "AuthInfo": "cred_expire={patience}",
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
}
BOOT = """
hostname {name}
mount -t sysfs sysfs /sys
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mount --bind {folder}/hosts /etc/hosts
mount --bind {folder}/{name} /srv
mkdir /run/munge /run/state /run/spool /srv/scratch /srv/data{{1..5}}
ip link set lo up
munged --force --key-file {folder}/munge.key --log-file /run/munge/log --seed-file /run/munge/seed
"""


def lacking():
    """Why there can be no cluster here, if that is so."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]:
        return f"the test cluster needs {missing[0]}: install slurm-wlm, munge and iproute2"
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        return "the test cluster needs root, to give each node its own namespaces"
    return None


class Machine:
    """A process 1 in new namespaces, which waits for the end of its input."""

    def __init__(self, environment):
        self._environment = environment
        spaces = "--net --uts --ipc --mount --pid --mount-proc --kill-child"
        self._holder = subprocess.Popen(
            ["unshare", *spaces.split(), "bash", "-c", "echo; read"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._holder.stdout.readline()
        children = Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children")
        self.pid = int(children.read_text())

    def line(self, *command):
        """A command that runs `command` here, in the current folder."""
        settings = [f"{name}={value}" for name, value in self._environment.items()]
        enter = f"nsenter --target {self.pid} --net --uts --ipc --mount --pid env".split()
        return [*enter, f"--chdir={os.getcwd()}", *settings, *map(str, command)]

    def shell(self, script):
        line = self.line("bash", "-ec", script)
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    @property
    def is_up(self):
        return self._holder.returncode is None

    def end(self):
        if self.is_up:
            self._holder.communicate()


class Cluster:
    """For a `with`. The first of its `nodes` is the master."""

    def __init__(self, size=16, patience=30, networks=NETWORKS):
        self._networks = networks
        self._numbers, self._patience = range(10, 10 + size), patience
        self._machines, self.nodes = [], {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mrmpi-cluster-"))
        try:
            self._configure()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for machine in reversed(self._machines):
            machine.end()
        shutil.rmtree(self.folder)

    def sent_bytes(self):
        """What all nodes have sent so far, on each network."""
        counters = " ".join(f"/sys/class/net/{name}/statistics/tx_bytes" for name in NETWORKS)
        rows = [n.shell(f"cat {counters}").split() for n in self.nodes.values() if n.is_up]
        return {name: sum(int(row[i]) for row in rows) for i, name in enumerate(NETWORKS)}

    def crash(self, name):
        """Its links go first, so that it says goodbye to nobody. Its disks are lost too."""
        self._switch.shell("; ".join(f"ip link set {net}{name[-2:]} down" for net in NETWORKS))
        os.kill(self.nodes[name].pid, signal.SIGKILL)
        self.nodes[name].end()
        shutil.rmtree(self.folder / name)

    def _configure(self):
        facts = {"folder": self.folder, "patience": self._patience}
        facts["half_patience"] = self._patience // 2
        ours = "".join(f"{name}={value.format(**facts)}\n" for name, value in SETTINGS.items())
        for name, more in ("slurm.conf", ours), ("topology.conf", ""):
            text = re.sub(
                f"(?m)^({'|'.join(SETTINGS)})=.*", "", (JOBS / "thesis" / name).read_text()
            )
            (self.folder / name).write_text(text.replace("-25]", f"-{self._numbers[-1]}]") + more)
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        names = "".join(f"192.168.1.{number} eridano{number}\n" for number in self._numbers)
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (self.folder / "munge.key").touch(0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))

    def _start(self):
        self._switch = self._machine()
        self._switch.shell("; ".join(f"ip link add {name} up type bridge" for name in NETWORKS))
        for number in self._numbers:
            self.nodes[name := f"eridano{number}"] = node = self._machine()
            (self.folder / name).mkdir()
            node.shell(BOOT.format(name=name, folder=shlex.quote(str(self.folder))))
            self._plug_in(node, number)
        self.master = self.nodes["eridano10"]
        self.master.shell("slurmctld")
        for node in self.nodes.values():
            node.shell("slurmd")
        deadline = time.monotonic() + 60
        while self.master.shell("sinfo --noheader --Node --format %T").split() != ["idle"] * len(
            self.nodes
        ):
            if time.monotonic() > deadline:
                raise TimeoutError((self.folder / "slurmctld.log").read_text())
            time.sleep(0.2)

    def _plug_in(self, node, number):
        for name, (subnet, rate) in self._networks.items():
            port = f"{name}{number}"
            shaping = f"root tbf rate {rate}mbit burst {128 + rate // 2}kb latency 50ms"
            # From inside the switch, which sees the nodes' ids since it keeps this process's.
            wire = (
                f"ip link add {port} up master {name} type veth peer name {name} netns {node.pid}"
            )
            outside = ["nsenter", f"--target={self._switch.pid}", "--net", "sh", "-ec"]
            script = f"PATH={shlex.quote(SYSTEM_PATH)}; {wire}; tc qdisc add dev {port} {shaping}"
            subprocess.run([*outside, script], check=True)
            node.shell(
                f"ip address add 192.168.{subnet}.{number}/24 dev {name}; ip link set {name} up; "
                f"tc qdisc add dev {name} {shaping}"
            )

    def _machine(self):
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
            "SLURM_CONF": self.folder / "slurm.conf",
        }
        self._machines.append(Machine(environment))
        return self._machines[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16, choices=range(2, 17), metavar="N")
    parser.add_argument("command", nargs="?", help="to run on the master; by default, a shell")
    options = parser.parse_args()
    if reason := lacking():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Cluster(options.nodes) as cluster:
        print(f"{options.nodes} nodes are up until this shell ends.", file=sys.stderr)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the shell.
        shell = ["bash", "-c", options.command] if options.command else ["bash", "--norc"]
        profile = f"MRMPI_PROFILE={JOBS / 'thesis/profile.sh'}"
        sys.exit(subprocess.run(cluster.master.line(profile, r"PS1=\h:\w# ", *shell)).returncode)


if __name__ == "__main__":
    main()
