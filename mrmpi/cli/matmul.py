"""`mrmpi matmul`."""

from argparse import Namespace
from typing import Any

from mrmpi.cli.operands import Vertices, open_operand
from mrmpi.cli.plans import heading, shape_and_type, show_plan
from mrmpi.cli.progress import Progress
from mrmpi.cli.session import Session
from mrmpi.errors import InputError
from mrmpi.io.generated import RandomMatrix
from mrmpi.kernels.casting import numeric_type
from mrmpi.matmul.api import factors_of
from mrmpi.matmul.chain import Chain
from mrmpi.matmul.variants import Variant
from mrmpi.sizes import format_bytes

_DEMO_SIDE = 1024


def run(session: Session, options: Namespace) -> None:
    is_random, variant = options.a is None, _variant(options)
    factors = factors_of(
        _random_operands(options) if is_random else _named_operands(options),
        lambda given, _: open_operand(session, options, given),
        options.transpose_a,
        options.transpose_b,
    )
    chain = Chain(
        session,
        factors,
        options.output,
        options.semiring,
        power=options.power,
        variant=variant,
        dtype=None if is_random else options.dtype,
        block=options.block,
        strassen=options.strassen,
        overwrite=options.overwrite or options.plan,
        discard=options.output is None,
        cluster=options.cluster,
    )
    if options.plan:
        show_plan(session, options, chain)
        return
    verify = options.verify or is_random
    vertices = None if is_random else Vertices(session, options, factors[0].source)
    with Progress("multiplying", session.talkative) as progress:
        chain.run(verify=verify, progress=progress)
    if vertices:
        vertices.write()
    product, data = chain.last, dict[str, Any](verified=verify)
    if verify:
        data["verification"] = product.coverage
    if len(chain.steps) == 1 and (rounds := getattr(product, "costs", None)):
        data |= {"rounds": len(rounds), "model": [cost._asdict() for cost in rounds]}
    if is_random:
        data = session.measures() | data
        rows = heading(product, product.plan) | _outcome(data)
        session.report({} if options.quiet else rows, data)
    else:
        action = "Wrote and verified" if verify else "Wrote"
        details = shape_and_type(product, product.plan)
        if verify:
            details += f"; checked {product.coverage}"
        session.finish(f"{action} {options.output} ({details})", **data)


def _variant(options: Namespace) -> Variant | None:
    details = options.bound, options.materialize, options.partitions
    if options.variant or options.m is not None or options.M is not None:
        if options.cluster:
            raise InputError("--cluster is for the default schedule, so leave out the variant")
        return Variant(options.variant or Variant.name, options.m, options.M, *details)
    if any(details):
        raise InputError("--bound, --materialize and --partitions need --variant, -m or -M")
    return None


def _named_operands(options: Namespace) -> list[str]:
    if options.random is not None:
        raise InputError("--random makes its own matrices, so give it no files")
    if options.b is None and options.power == 1:
        raise InputError("give two matrices to multiply, or none to try random ones")
    if options.output is None and not options.plan:
        raise InputError("name the result with -o, as in -o C.npy")
    return [name for name in (options.a, options.b, *options.more) if name is not None]


def _random_operands(options: Namespace) -> list[RandomMatrix]:
    side = _DEMO_SIDE if options.random is None else options.random
    natural = {"mod": "int64", "or-and": "bool"}.get(options.semiring.partition(":")[0], "float64")
    dtype = numeric_type(options.dtype or natural)
    return [RandomMatrix((side, side), dtype, seed) for seed in (1, 2)]


def _outcome(data: dict[str, Any]) -> dict[str, object]:
    return {
        "rounds": data["rounds"],
        "shuffled": format_bytes(data["shuffled_bytes"]),
        "memory": f"{format_bytes(data['peak_memory_bytes'])} on the largest rank",
        "time": f"{data['seconds']:.2f} s",
        "verified": f"yes: {data['verification']}",
    }
