"""Every command's arguments."""

from argparse import (
    PARSER,
    REMAINDER,
    SUPPRESS,
    ArgumentParser,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mrmpi import __version__
from mrmpi.cli.parsing import Parser, assignment, at_least, number, parsed, seconds, size
from mrmpi.matmul.cluster import Cluster
from mrmpi.sizes import parse_words

_MATRIX = "a store, or a file such as x.npy, x.h5:/dataset, x.mat:variable, x.mtx or x.csv"
_OUTPUT = "its suffix picks the format: .npy, .h5, .mtx, or none for a store"


def parse(arguments: Sequence[str]) -> Namespace:
    parser = Parser(prog="mrmpi", description="MapReduce on MPI.")
    parser.add_argument("--version", action="version", version=f"mrmpi {__version__}")
    parser.set_defaults(plan=False, is_job=True)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _matmul(commands)
    _apsp(commands)
    _text_jobs(commands)
    _streaming(commands)
    _run(commands)
    _generate(commands)
    _convert(commands)
    _store(commands)
    _history(commands)
    _experiment(commands)
    _clusters(commands)
    return parser.parse_args(arguments or ["--help"])


def _matmul(commands: Any) -> None:
    example = "matmul A.npy B.h5:/b -o C.h5 --memory 1GiB -n 2"
    parser = _command(commands, "matmul:run", "multiply two matrices over a semiring", example)
    parser.add_argument("a", nargs="?", metavar="A", help=_MATRIX)
    parser.add_argument("b", nargs="?", metavar="B", help="with neither, random ones are used")
    parser.add_argument("more", nargs="*", metavar="C", help="a chain, taken in the cheapest order")
    _output(parser, required=False)
    parser.add_argument("--transpose-a", action="store_true", help="use the transpose of A")
    parser.add_argument("--transpose-b", action="store_true", help="use the transpose of B")
    parser.add_argument(
        "--power", type=at_least(1), default=1, metavar="K", help="of A alone, or of the product"
    )
    parser.add_argument(
        "--semiring",
        default="plus-times",
        metavar="NAME",
        help="plus-times (the default), min-plus, max-plus, max-min, max-times, or-and or mod:Q",
    )
    parser.add_argument("--dtype", metavar="TYPE", help="the type to compute in, such as float32")
    parser.add_argument(
        "--strassen", action="store_true", help="for floats: faster, but with a weaker error bound"
    )
    parser.add_argument("--verify", action="store_true", help="check the result before keeping it")
    parser.add_argument("--plan", action="store_true", help="print the plan, and run nothing")
    parser.add_argument(
        "--cluster",
        type=partial(parsed, Cluster.parse),
        metavar="SPEC",
        help="what to plan for, as in nodes=15,gflops=12,network=10Gbit,disk=110MB",
    )
    parser.add_argument(
        "--random", type=at_least(0), metavar="SIDE", help="multiply and verify random matrices"
    )
    thesis = parser.add_argument_group("the thesis's variants, in place of the default schedule")
    thesis.add_argument("--variant", metavar="NAME", help="a to f, d-prime or f-prime")
    words = partial(parsed, parse_words)
    thesis.add_argument("-m", type=words, metavar="WORDS", help="for a reducer; by default 2^20")
    thesis.add_argument("-M", type=words, metavar="WORDS", help="for all; by default one matrix")
    thesis.add_argument(
        "--bound", type=number, metavar="C", help="fail a round that takes over C times m or M"
    )
    thesis.add_argument(
        "--materialize", action="store_true", help="store each round's output, as Hadoop does"
    )
    thesis.add_argument(
        "--partitions", type=at_least(1), metavar="R", help="of each round; chosen by default"
    )
    _text_matrices(parser)
    _common(parser)


def _apsp(commands: Any) -> None:
    example = "apsp roads.edges -o distances.npy --undirected --path Padova Roma"
    parser = _command(commands, "apsp:run", "find the best paths between all vertices", example)
    parser.add_argument("graph", metavar="GRAPH", help="a list of edges, or any square matrix")
    _output(parser)
    kinds = parser.add_mutually_exclusive_group()
    for kind, meaning in ("widest", "the largest bottleneck"), ("reachable", "true or false"):
        settings = {"action": "store_const", "dest": "kind", "const": kind}
        kinds.add_argument(f"--{kind}", **settings, help=f"give {meaning}, not the distance")
    parser.add_argument("--undirected", action="store_true", help="each edge goes both ways")
    parser.add_argument("--unweighted", action="store_true", help="each edge has weight 1")
    parser.add_argument(
        "--no-edge", type=number, metavar="VALUE", help="what means no edge, besides infinity"
    )
    parser.add_argument("--path", nargs=2, metavar=("FROM", "TO"), help="also print one path")
    parser.set_defaults(kind="shortest")
    _text_matrices(parser)
    _common(parser)


def _text_matrices(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("text files, where their suffix and contents leave a doubt")
    group.add_argument("--format", metavar="NAME", help="table, entries, edges or adjacency")
    group.add_argument("--separator", metavar="MARK", help="between cells; also tab or space")
    group.add_argument("--decimal", metavar="MARK", help=". or ,")
    group.add_argument(
        "--skip-rows", type=at_least(0), metavar="N", help="the lines above the data"
    )
    group.add_argument("--row-labels", action=BooleanOptionalAction, help="in the first column")
    group.add_argument("--vertices", metavar="FILE", help="all of a graph's, one on each line")


def _text_jobs(commands: Any) -> None:
    counting = _command(
        commands, "text:wordcount", "count words", "wordcount books/ -o counts -n 2"
    )
    indexing = _command(commands, "text:index", "list each word's files", "index books/ -o index")
    sorting = _command(
        commands, "text:sort", "sort lines by their bytes", "sort 'logs/*.gz' -o sorted"
    )
    sorting.add_argument("-r", "--reverse", action="store_true", help="put the greatest first")
    for parser in counting, indexing, sorting:
        parser.add_argument(
            "--partitions",
            type=at_least(1),
            metavar="R",
            help="write R parts; by default one for each rank",
        )
    grep = _command(
        commands, "text:grep", "keep the lines that match", "grep 'GET|PUT' logs/ -o hits"
    )
    grep.add_argument("pattern", metavar="PATTERN", help="as for grep -E in the C locale")
    grep.add_argument("-E", action="store_true", help="the default")
    grep.add_argument("-i", "--ignore-case", action="store_true", help="for ASCII letters")
    grep.add_argument("-v", "--invert-match", action="store_true", help="keep the other lines")
    grep.add_argument(
        "-F", "--fixed-strings", action="store_true", help="take PATTERN as plain text"
    )
    for parser in counting, indexing, sorting, grep:
        _text_files(parser, "+")
        _common(parser)


def _streaming(commands: Any) -> None:
    example = "streaming books/ -o counts --mapper 'python map.py' --reducer 'python reduce.py'"
    parser = _command(commands, "streaming:run", "run Hadoop Streaming commands", example)
    _text_files(parser, "*", "-output")

    def repeated(*names: str, **settings: Any) -> None:
        parser.add_argument(*names, action="append", default=[], **settings)

    repeated("-input", dest="more_inputs", metavar="IN", help="one more input")
    parser.add_argument("--mapper", "-mapper", default="cat", metavar="CMD", help="by default, cat")
    parser.add_argument(
        "--reducer", "-reducer", metavar="CMD", help="NONE for a job that only maps"
    )
    parser.add_argument("--combiner", "-combiner", metavar="CMD", help="runs before the shuffle")
    parser.add_argument(
        "--partitions",
        "-numReduceTasks",
        type=at_least(0),
        metavar="R",
        help="run R reducers; by default 1, as in Hadoop",
    )
    repeated(
        "--accept-status",
        type=at_least(1),
        metavar="STATUS",
        help="an exit status that is no failure",
    )
    repeated(
        "-file",
        "-files",
        dest="files",
        nargs="+",
        metavar="PATH",
        help="put it in the commands' folder",
    )
    repeated("-cmdenv", dest="variables", type=assignment, metavar="NAME=VALUE", help="a variable")
    repeated(
        "-D", "-jobconf", dest="settings", type=assignment, metavar="NAME=VALUE", help="a setting"
    )
    parser.add_argument("-verbose", action="store_true", help=SUPPRESS)
    for side in "Input", "Output":
        usual = [f"org.apache.hadoop.mapred.Text{side}Format"]
        parser.add_argument(f"-{side.lower()}format", choices=usual, help=SUPPRESS)
    parser.add_argument(
        "-partitioner",
        choices=["org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"],
        metavar="CLASS",
        help="only Hadoop's KeyFieldBasedPartitioner",
    )
    _common(parser)


def _run(commands: Any) -> None:
    example = "run -n 4 --memory 2GiB job.py input.txt"
    parser = _command(commands, "script:run", "run a Python script on every rank", example)
    parser.add_argument("script", metavar="SCRIPT", help="mrmpi's options come before it")
    parser.add_argument("arguments", nargs=REMAINDER, metavar="ARG", help="for the script")
    _common(parser)


def _text_files(parser: ArgumentParser, count: str, *spellings: str) -> None:
    parser.add_argument("inputs", nargs=count, metavar="IN", help="files, folders or patterns")
    parser.add_argument(
        "-o", "--output", *spellings, required=True, metavar="DIR", help="a new folder"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    parser.add_argument(
        "--split-size", type=size, metavar="SIZE", help="the input of one task; chosen by default"
    )


def _generate(commands: Any) -> None:
    example = "generate --shape 4096 4096 --dtype float32 --seed 1 -o A.npy"
    parser = _command(
        commands, "generate:run", "write a random matrix, text or sort records", example
    )
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--shape", type=at_least(0), nargs=2, metavar=("ROWS", "COLS"), help="a matrix"
    )
    kind.add_argument("--text", type=size, metavar="SIZE", help="a folder of words, such as 1GiB")
    kind.add_argument("--records", type=at_least(0), metavar="N", help="a folder of 100-byte lines")
    parser.add_argument("--dtype", metavar="TYPE", help="by default, float64")
    parser.add_argument(
        "--range",
        type=number,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="integers include both ends; by default 0 to 1, or for integers 0 to at most 100",
    )
    parser.add_argument("--seed", type=at_least(0), default=0, metavar="S", help="by default, 0")
    _output(parser)
    _common(parser)


def _convert(commands: Any) -> None:
    example = "convert graph.mtx -o graph --fill inf"
    parser = _command(commands, "convert:convert", "copy a matrix to another format", example)
    parser.add_argument("input", metavar="IN", help=_MATRIX)
    _output(parser)
    parser.add_argument(
        "--fill",
        type=number,
        metavar="VALUE",
        help="for the absent entries of a sparse file; by default 0, but min-plus needs inf",
    )
    _text_matrices(parser)
    _common(parser)


def _store(commands: Any) -> None:
    store = commands.add_parser("store", help="describe, check, repair or delete a store")
    actions = store.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, purpose in [
        ("info", "describe a store or any matrix, and show its corner"),
        ("check", "read and check every byte"),
        ("repair", "replace each bad copy of a shard by a good one"),
        ("delete", "delete a store, with its shards on every host"),
    ]:
        parser = _command(actions, f"store:{name}", purpose, f"store {name} C", name)
        parser.add_argument("store", metavar="STORE")
        if name == "info":
            parser.add_argument("--heat-map", type=Path, metavar="FILE", help="a picture to save")
            parser.add_argument("--overwrite", action="store_true", help="replace that file")
            _text_matrices(parser)
        _common(parser)


def _history(commands: Any) -> None:
    runs = "a run's name or a part of it, or last, last~1 and so on"
    listing = _command(commands, "history:show", "list or compare runs", "history last~1 last")
    listing.add_argument("runs", nargs="*", metavar="RUN", help=runs)
    listing.add_argument(
        "--last", type=at_least(1), default=20, metavar="N", help="list N runs; by default 20"
    )
    listing.add_argument(
        "--sqlite", metavar="FILE", help="load these runs, or all, into a database"
    )
    listing.add_argument("--json", action="store_true", help="print the runs as JSON")
    report = _command(commands, "history:report", "show where a run's time went", "report last")
    report.add_argument("run", nargs="?", default="last", metavar="RUN", help=runs)
    report.add_argument("-o", "--output", metavar="FILE", help="by default report-RUN.html")
    report.add_argument("--overwrite", action="store_true", help="replace a file that exists")
    for parser in listing, report:
        parser.add_argument("--history", metavar="DIR", help="the folder that holds the runs")
        parser.set_defaults(is_job=False)


def _experiment(commands: Any) -> None:
    example = "experiment laptop -o results -n 4"
    parser = _command(commands, "experiment:run", "run a series of products, and plot it", example)
    parser.add_argument(
        "series", metavar="SERIES", help="a TOML file, or laptop, scaling, series-1, ..."
    )
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="for the results")
    parser.add_argument(
        "-n", dest="ranks", type=at_least(1), metavar="N", help="by default, a rank for each core"
    )
    parser.add_argument("--memory", metavar="SIZE", help="for each rank, unless the series says")
    parser.add_argument("--scratch", metavar="DIR", help="the folder for spills")
    parser.add_argument(
        "--disks", metavar="DIR,...", help="the hosts' own disks, for stored rounds"
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        type=assignment,
        metavar="NAME=VALUE,...",
        help="run only such points, as in variant=b,d",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=assignment,
        metavar="NAME=VALUE,...",
        help="replace a setting of the series, as in side=1024",
    )
    parser.add_argument(
        "--part",
        type=at_least(1),
        nargs=2,
        default=(1, 1),
        metavar=("I", "N"),
        help="run the Ith of N shares of the points, as one task of a job array",
    )
    parser.add_argument("--plan", action="store_true", help="list the points, and run nothing")
    parser.set_defaults(is_job=False)


def _clusters(commands: Any) -> None:
    _common(_command(commands, "doctor:run", "check MPI, BLAS, memory and network", "doctor -n 2"))
    slurm = commands.add_parser("slurm", help="write batch scripts, or run inside one")
    actions = slurm.add_subparsers(title="actions", metavar="ACTION", required=True)
    purpose = "write the batch scripts and a profile"
    init = _command(actions, "slurm:init", purpose, "slurm init", "init")
    init.add_argument(
        "folder", nargs="?", default="jobs/slurm", metavar="DIR", help="by default, jobs/slurm"
    )
    init.add_argument("--overwrite", action="store_true", help="replace scripts, but no profile")
    purpose = "run a command on a batch job's nodes, past dead ones and the time limit"
    run = _command(actions, "slurm:run", purpose, "slurm run sort logs -o sorted", "run")
    run.add_argument("arguments", nargs=PARSER, metavar="COMMAND", help="with its arguments")
    slurm.set_defaults(is_job=False)


def _command(commands: Any, function: str, purpose: str, example: str, name: str = "") -> Any:
    parser = commands.add_parser(
        name or example.split()[0],
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog=f"example:\n  mrmpi {example}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=function)
    return parser


def _output(parser: ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar="OUT", help=_OUTPUT)
    parser.add_argument("--overwrite", action="store_true", help="replace an output that exists")
    parser.add_argument(
        "--block", type=at_least(1), metavar="EDGE", help="the side of a block; chosen by default"
    )


def _common(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("options of every command")
    group.add_argument(
        "-n", dest="ranks", type=at_least(1), metavar="N", help="start N ranks with mpiexec"
    )
    group.add_argument(
        "--memory", type=size, metavar="SIZE", help="the most that each rank uses, such as 1GiB"
    )
    group.add_argument("--scratch", metavar="DIR", help="the folder for temporary files")
    group.add_argument(
        "--network", metavar="IFACE|SUBNET", help="for the shuffle, such as eth1 or 10.0.2.0/24"
    )
    group.add_argument("--compress", action="store_true", help="compress spills and the shuffle")
    group.add_argument("--quiet", action="store_true", help="print no progress and no summary")
    group.add_argument("--json", action="store_true", help="print one JSON object as the report")
    group.add_argument("--history", metavar="DIR", help="the folder for the record of this run")
    group.add_argument(
        "--no-history", dest="history", action="store_false", default=None, help="keep no record"
    )
    group = parser.add_argument_group("surviving failures")
    group.add_argument(
        "--checkpoint",
        metavar="DIR",
        help="the folder for checkpoints; by default beside the output",
    )
    group.add_argument(
        "--checkpoint-every",
        type=seconds,
        metavar="SECONDS",
        help="by default, as often as costs a few per cent; inf for never",
    )
    group.add_argument(
        "--resume",
        action=BooleanOptionalAction,
        help="continue from a checkpoint; by default, only a job without your own code does",
    )
    group.add_argument(
        "--attempts",
        type=at_least(1),
        metavar="N",
        help="at a task that fails; by default 4, and only after an I/O error or a kill",
    )
    group.add_argument(
        "--backups",
        action=BooleanOptionalAction,
        help="run a slow task twice; by default, only a task without your own code",
    )
    group.add_argument(
        "--restarts",
        type=at_least(0),
        default=5,
        metavar="N",
        help="with -n, launch again at most N times; by default 5",
    )
    group.add_argument(
        "--frozen-after",
        type=seconds,
        default=10,
        metavar="SECONDS",
        help="with -n, how long a rank may show no life; by default 10",
    )
    group.add_argument(
        "--copies", type=at_least(1), default=1, metavar="N", help="of each shard of a new store"
    )
    group.add_argument(
        "--disks",
        type=lambda text: text.split(","),
        metavar="DIR,...",
        help="folders on each host's own disks, for the shards of a new store",
    )
