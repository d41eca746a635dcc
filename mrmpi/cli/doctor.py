"""`mrmpi doctor`."""

from argparse import Namespace
from functools import partial

from mrmpi.cli.launch import find_mpiexec
from mrmpi.cli.session import Session
from mrmpi.doctor import probes
from mrmpi.doctor.findings import Fact, Problem, findings


def run(session: Session, options: Namespace) -> None:
    ranks = session.act("probing", partial(probes.ranks, session.threads))
    found = session.once(lambda: list(findings(probes.launch(find_mpiexec()), ranks)))
    facts = dict(finding for finding in found if isinstance(finding, Fact))
    problems = [finding for finding in found if isinstance(finding, Problem)]
    session.report(facts, facts | {"problems": [problem._asdict() for problem in problems]})
    if session.rank == 0 and not options.json:
        lines = [f"Problem: {problem}.\n Remedy: {remedy}." for problem, remedy in problems]
        print("", *lines or ["No problems found."], sep="\n", flush=True)
