"""Draw the README's chart from the tables in docs/performance.md."""

import re
from pathlib import Path

from mrmpi.figures import COLOURS, GREY, figure

DOCS = Path(__file__).parents[1] / "docs"
SHOWN = {
    "apsp-8192": "All shortest paths, 8192 vertices",
    "mod-2^32-16384": "Product modulo 2³², side 16384",
    "min-plus-8192": "min-plus product, side 8192",
    "int64-16384": "Exact int64 product, side 16384",
    "python-median": "A reducer in Python, 1 GB",
    "wordcount": "Word count, 2 GiB",
    "sort": "Sort, 1 GB",
    "float64-16384": "float64 product, side 16384, in 1 GiB a rank",
    "join": "Join, 20 million rows",
    "csv": "Sums from CSV, 30 million rows",
    "grep-literal": "grep for a word, 2 GiB",
}


def best_peer(case: str) -> tuple[float, str]:
    row = re.search(rf"(?m)^\| `{re.escape(case)}` .*", (DOCS / "performance.md").read_text())[0]
    cells = (cell.rsplit(maxsplit=1) for cell in row.split("|")[-2].split(","))
    return min((float(ratio), peer.strip()) for peer, ratio in cells if "mrmpi" not in peer)


if __name__ == "__main__":
    ratios, peers = zip(*map(best_peer, SHOWN), strict=True)
    with figure(7.5, 3.4) as page:
        axes = page.subplots()
        colours = [COLOURS[0] if ratio > 1 else GREY for ratio in ratios]
        axes.barh(list(SHOWN.values()), [ratio - 1 for ratio in ratios], left=1, color=colours)
        for row, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
            axes.text(1.06 * max(ratio, 1), row, f"{ratio:g}× {peer}", va="center")
        axes.set(xscale="log", xlim=(0.1, 400), xlabel="mrmpi's speed against the best peer")
        axes.set_xticks([0.1, 1, 10], ["0.1×", "1×", "10×"])
        axes.invert_yaxis()
        page.savefig(DOCS / "speed.png", dpi=110)
