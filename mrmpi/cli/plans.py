"""`mrmpi matmul --plan`."""

from argparse import Namespace
from typing import Any

from mrmpi.cli.session import Session, counted
from mrmpi.matmul import costs
from mrmpi.matmul.chain import Chain
from mrmpi.matmul.forecast import Forecast
from mrmpi.matmul.job import Product
from mrmpi.matmul.tiled import TiledPlan
from mrmpi.sizes import format_bytes


def show_plan(session: Session, options: Namespace, chain: Chain) -> None:
    ranks = options.ranks or max(session.size, options.cluster.nodes if options.cluster else 1)
    names, reports = [factor.source.name for factor in chain.factors], list[Any]()
    for product, (left, right) in zip(chain.rehearse(), chain.steps, strict=True):
        plan = product.forecast(ranks)
        rows, figures = _of_tiles(plan) if isinstance(plan, TiledPlan) else _of_variant(plan)
        rows, figures = heading(product, plan) | rows | _needs(plan), figures | _needs_data(plan)
        if options.cluster:
            rows, figures = _with_times(plan, rows, figures)
        names.append(f"product {len(reports) + 1}")
        reports.append((f"{names[left]} times {names[right]}", rows, figures))
    if len(reports) == 1:
        session.report(*reports[0][1:])
        return
    session.report(
        {
            name: f"{text}: {rows['result']}; {rows['memory']}; {rows['disk']} of disk"
            + (f"; {rows['time']}" if "time" in rows else "")
            for name, (text, rows, _) in zip(names[len(chain.factors) :], reports, strict=True)
        },
        {"products": [{"of": text} | figures for text, _, figures in reports]},
    )


def shape_and_type(product: Product[Any], plan: TiledPlan | Forecast) -> str:
    return f"{product.shape[0]}x{product.shape[1]} {plan.arithmetic.result}"


def heading(product: Product[Any], plan: TiledPlan | Forecast) -> dict[str, object]:
    a, b = product.sources
    return {
        "A": a,
        "B": b,
        "result": f"{shape_and_type(product, plan)}, over {product.semiring.name}",
        "ranks": plan.ranks,
    }


def _of_tiles(plan: TiledPlan) -> tuple[dict[str, object], dict[str, Any]]:
    schedule = plan.schedule
    (rows, columns), (height, width) = schedule.grid, schedule.tiles.block
    has_steps = bool(plan.problem.pace.steps)
    words, bound = costs.words(schedule), costs.least_words(plan.problem)
    return {
        "reducers": f"{schedule.reducers}: {rows} down, {columns} across, K = {schedule.layers}",
        "tiles": f"{height}x{width} of C, {counted(schedule.passes, 'tile')} for each reducer",
        "panels": f"{schedule.depth} deep" + ", with Strassen's steps" * has_steps,
        "rounds": f"{schedule.multiply_rounds} to multiply, {schedule.sum_rounds} to sum",
        "words": f"{words} read or received by a rank"
        + (f", {words / bound:.2f} times the lower bound" if words and bound else ""),
    }, {
        "block": schedule.edge,
        "tile": schedule.tiles.block,
        "depth": schedule.depth,
        "strassen": has_steps,
        "grid": schedule.grid,
        "K": schedule.layers,
        "reducers": schedule.reducers,
        "passes": schedule.passes,
        "multiply_rounds": schedule.multiply_rounds,
        "sum_rounds": schedule.sum_rounds,
        "rounds": schedule.multiply_rounds + schedule.sum_rounds,
        "words": words,
        "least_words": round(bound),
    }


def _with_times(
    plan: TiledPlan, rows: dict[str, object], figures: dict[str, Any]
) -> tuple[dict[str, object], dict[str, Any]]:
    times = costs.times(plan.problem, plan.schedule)
    sentence = (
        f"{times.total:.1f} s, predicted from {times.compute:.1f} s of computing, "
        f"{times.network:.1f} s of network and {times.disk:.1f} s of disk"
    )
    return rows | {"time": sentence}, figures | {"predicted_seconds": times._asdict()}


def _of_variant(plan: Forecast) -> tuple[dict[str, object], dict[str, Any]]:
    scheme = plan.scheme
    further = len(plan.rounds) - scheme.multiply_rounds - scheme.sum_rounds
    return {
        "model": f"m = {scheme.m}, M = {scheme.M}",
        "blocks": f"{scheme.edge}x{scheme.edge}, {scheme.q} along a side",
        "reducers": f"{scheme.reducers}, with K = {scheme.K}",
        "rounds": f"{scheme.multiply_rounds} to multiply, {scheme.sum_rounds} to sum, "
        f"{further} more",
        "records": sum(step.records for step in plan.rounds),
    }, {
        "m": scheme.m,
        "M": scheme.M,
        "block": scheme.edge,
        "K": scheme.K,
        "reducers": scheme.reducers,
        "multiply_rounds": scheme.multiply_rounds,
        "sum_rounds": scheme.sum_rounds,
        "rounds": len(plan.rounds),
        "model": [{"name": step.name, "records": step.records} for step in plan.rounds],
    }


def _needs(plan: TiledPlan | Forecast) -> dict[str, object]:
    spills = f", of which {format_bytes(plan.scratch_bytes)} for spills" * bool(plan.scratch_bytes)
    return {
        "memory": f"at most {format_bytes(plan.memory_bytes)} on each rank",
        "traffic": format_bytes(plan.shuffled_bytes),
        "disk": format_bytes(plan.disk_bytes + plan.scratch_bytes) + spills,
    }


def _needs_data(plan: TiledPlan | Forecast) -> dict[str, Any]:
    return {
        "ranks": plan.ranks,
        "peak_memory_bytes": plan.memory_bytes,
        "shuffled_bytes": plan.shuffled_bytes,
        "disk_bytes": plan.disk_bytes + plan.scratch_bytes,
        "scratch_bytes": plan.scratch_bytes,
    }
