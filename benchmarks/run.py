"""Time mrmpi beside its peers, and print the ratios. `make bench` runs every case.

mrmpi is always timed as a whole process, from file to file, with a rank on each core. The rivals in
a case take turns, and each keeps its best time. Only ratios from one run mean anything.
"""

import argparse
import compileall
import os
import tempfile

import clusters
import failures
import graphs
import growth
import launchers
import products
import records
import shapes
import texts
from timing import CORES, HERE, describe, results

GROUPS = records, texts, products, shapes, graphs, growth, launchers, failures, clusters
CASES = {name: case for group in GROUPS for name, case in group.CASES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    # pip did this for the peers, but does not for an editable install.
    for folder in "mrmpi", "mrmpi/kernels", "mrmpi/io":
        compileall.compile_dir(HERE.parent / folder, quiet=1)
    ranking = []
    for name in options.cases or CASES:
        print(f"{name}, on {CORES} cores", flush=True)
        with tempfile.TemporaryDirectory(prefix="mrmpi-bench-") as folder:
            os.chdir(folder)
            os.environ["MRMPI_HISTORY"] = f"{folder}/history"
            os.environ["XDG_CACHE_HOME"] = str(HERE.parent / "build/cache")
            CASES[name](options.repeats)
            os.chdir(HERE)
        ranking += [(result, name) for result in results]
        results.clear()
    print("From the worst up, against each case's best rival:")
    for (speed, rival, seconds), name in sorted(ranking):
        print(f"  {name:26}{seconds:8.2f} s   against {rival}, mrmpi {describe(speed)}")


if __name__ == "__main__":
    main()
