"""`mrmpi generate`."""

from argparse import Namespace
from pathlib import Path

from mrmpi.apps import generate
from mrmpi.cli.convert import copy
from mrmpi.cli.session import Session
from mrmpi.errors import InputError
from mrmpi.io.generated import RandomMatrix
from mrmpi.io.output import require_disk
from mrmpi.kernels.casting import numeric_type


def run(session: Session, options: Namespace) -> None:
    if options.shape:
        rows, columns = options.shape
        dtype = numeric_type(options.dtype or "float64")
        copy(session, options, RandomMatrix((rows, columns), dtype, options.seed, options.range), 0)
        return
    if options.dtype or options.range or options.block:
        raise InputError("--dtype, --range and --block describe a matrix, so they need --shape")
    size = options.text if options.records is None else options.records * generate.RECORD_BYTES
    if (parent := Path(options.output).absolute().parent).is_dir():
        session.once(lambda: require_disk(parent, size))
    if options.records is None:
        session.write(generate.text(session, options.text, options.seed))
    else:
        session.write(generate.records(session, options.records, options.seed))
