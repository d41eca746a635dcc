"""`mrmpi slurm`."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from mrmpi.cli.batch import see_through
from mrmpi.cli.options import parse
from mrmpi.errors import OutputError
from mrmpi.io.disk import writing
from mrmpi.slurm import allocation

_SCRIPTS = Path(allocation.__file__).with_name("scripts")


def init(options: Namespace) -> None:
    """A profile that exists is the user's, so it stays."""
    folder, wanted = Path(options.folder), {}
    for source in filter(Path.is_file, _SCRIPTS.rglob("*")):
        target = folder / source.relative_to(_SCRIPTS)
        python = f"MRMPI_PYTHON:-{shlex.quote(sys.executable)}"
        if not (target.name == "profile.sh" and target.exists()):
            wanted[target] = source.read_text().replace("MRMPI_PYTHON:-python3", python)
    with writing(str(folder)):
        for target, text in wanted.items():
            if target.exists() and target.read_bytes() != text.encode() and not options.overwrite:
                raise OutputError(f"{target} exists and differs; pass --overwrite to replace it")
        for target, text in wanted.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
    print(
        f"Wrote the scripts to {folder}. Put your site's settings in {folder / 'profile.sh'}, "
        f"then try:\n  sbatch --nodes=2 {shlex.quote(str(folder / 'mrmpi.sbatch'))} doctor",
        file=sys.stderr,
    )


def run(options: Namespace) -> None:
    sys.exit(see_through(options.arguments, is_job=parse(options.arguments).is_job))
