"""`mrmpi convert`, which is `read_blocks`, then `write_blocks`."""

from argparse import Namespace
from typing import Any

import numpy as np

from mrmpi.blocks import filled_type
from mrmpi.cli.operands import Vertices, open_operand
from mrmpi.cli.session import Session
from mrmpi.io.formats import Format
from mrmpi.io.matrix import Source, strips_of
from mrmpi.matmul.places import destination


def convert(session: Session, options: Namespace) -> None:
    source = open_operand(session, options, options.input)
    vertices = Vertices(session, options, source)
    copy(session, options, source, source.fill if options.fill is None else options.fill)
    vertices.write()
    if source.sparse and options.fill is None:
        session.say("Absent entries became 0. For a min-plus graph, convert with --fill inf.")


def copy(session: Session, options: Namespace, source: Source, fill: Any) -> None:
    target, block = destination(session, options.output, options.overwrite, [source]), options.block
    if block is None and target and target.format is not Format.STORE:
        by_rows = None if target.format is Format.MARKET else strips_of(source.shape).block
        block = source.natural_block or by_rows
    dtype, (rows, columns) = filled_type(source, fill), source.shape
    # Of parallel edges, the shortest counts in a min-plus graph, and the longest in a max-plus one.
    merge = {np.inf: np.minimum, -np.inf: np.maximum}.get(fill, np.add)
    session.read_blocks(source, block, fill=fill, merge=merge).write_blocks(
        options.output, source.shape, dtype, block, fill=fill, overwrite=options.overwrite
    )
    session.finish(f"Wrote {options.output} ({rows}x{columns} {dtype})")
