"""The manual's examples run as they are written."""

import os
import re
import sys
from pathlib import Path

import pytest
from conftest import execute

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "docs/matmul.md", "docs/api.md", "docs/store.md"]
PAGES += ["docs/tutorial.md", "docs/commands.md", "docs/files.md", "docs/failures.md"]
PAGES += ["docs/history.md", "docs/model.md", "docs/thesis.md", "docs/cluster.md"]
PAGES += ["docs/formats.md", "docs/paths.md"]


@pytest.mark.parametrize("page", PAGES)
def test_examples(page):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    examples = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for language, code in examples:
        if not code.startswith("make"):
            shell = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            outcome = execute(*shell, code, env={"PATH": path})
            assert outcome.status == 0, f"{code}\n{outcome.err}"
