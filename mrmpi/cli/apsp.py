"""`mrmpi apsp`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from mrmpi.cli.operands import Vertices, open_operand
from mrmpi.cli.progress import Progress
from mrmpi.cli.session import Session
from mrmpi.errors import InputError
from mrmpi.io.grid import Grid
from mrmpi.io.matrix import Matrix
from mrmpi.io.table import Table
from mrmpi.kernels.arrays import Array
from mrmpi.matmul.places import destination, temporary
from mrmpi.paths.closure import Closure
from mrmpi.paths.graph import Graph
from mrmpi.paths.route import route


def run(session: Session, options: Namespace) -> None:
    source = open_operand(session, options, options.graph)
    target = destination(session, options.output, options.overwrite, [source])
    if isinstance(source, Table) and source.shape in ((2, 2), (3, 3)) and not options.format:
        raise InputError(
            f"{source} may be a matrix or edges; pass --format table or --format edges"
        )
    if options.vertices and not source.vertices:
        raise InputError("--vertices is for lists of edges or of neighbours")
    choices = {name: getattr(options, name) for name in ("undirected", "unweighted", "no_edge")}
    graph = Graph(session, source, options.kind, **choices)
    if isinstance(source, Table):
        source.vertices = source.labels_of_both()
    vertices = Vertices(session, options, source)
    names: Sequence[Any] = source.vertices or range(graph.size)
    ends = [_number_of(name, names) for name in options.path or ()]
    closure, data = (
        Closure(session, graph, lambda n: str(names[n]), options.block),
        dict[str, Any](),
    )
    arithmetic, block = graph.arithmetic, closure.blocks.block
    with session.create_matrix(
        options.output,
        source.shape,
        arithmetic.result,
        block,
        fill=arithmetic.zero,
        overwrite=options.overwrite,
    ) as writer:
        with Progress("relaxing", session.talkative) as progress:
            writer.write(closure.run(progress))
        if ends:
            copy = temporary(session, target, "-graph.npy")
            path, value = _path(session, graph, closure.blocks, writer.finish(), copy, *ends)
            data = {"path": [str(names[vertex]) for vertex in path]}
            data["value"] = str(value) if abs(value) == float("inf") else value
        writer.commit()
    vertices.write()
    if ends and session.rank == 0 and not options.json:
        found = f"{' -> '.join(data['path'])}: {data['value']}"
        print(found if data["path"] else f"no path from {' to '.join(options.path)}", flush=True)
    session.finish(f"Wrote {options.output} ({graph.size} vertices, {arithmetic.result})", **data)


def _number_of(name: str, names: Sequence[Any]) -> int:
    key = int(name) if isinstance(names, range) and name.isdecimal() and len(name) < 19 else name
    if (isinstance(key, str) and isinstance(names, range)) or key not in names:
        shown = ", ".join(map(str, names[:3]))
        raise InputError(f"the graph has no vertex {name!r}; its {len(names)} begin with {shown}")
    return names.index(key)


def _path(
    mr: Session, graph: Graph, grid: Grid, result: Matrix, copy: Any, start: int, goal: int
) -> tuple[list[int], Any]:
    """The search reads a row at a time, so the weights are first put in a file of rows."""
    arithmetic = graph.arithmetic

    def joined(key: Any, blocks: Iterator[Array]) -> Iterator[tuple[Any, Array]]:
        yield key, arithmetic.decode(reduce(arithmetic.add, blocks))

    with mr.create_matrix(copy, grid.shape, arithmetic.result, grid.block) as writer:
        writer.write(graph.blocks(grid.block[0]).reduce_groups(joined))
        weights = writer.finish()

        def search() -> tuple[list[int], Any]:
            path = route(graph.kind, weights.__getitem__, to_goal, start, goal)
            return path, to_goal[start].item()

        # In a task, which can reach the shards on other hosts.
        [to_goal] = mr.range(1).map(lambda _: [result[:, goal]]).collect()[0]
        return mr.once(search)
