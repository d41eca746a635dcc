"""`python -m mrmpi` is the `mrmpi` command. `interpreter.build_command` runs this file by path."""

import os
import sys


def _import_enclosing_package() -> None:
    """Import the package that contains this file, whether or not `sys.path` leads to it."""
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location("mrmpi", os.path.join(os.path.dirname(__file__), "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["mrmpi"] = package = module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":  # The children of multiprocessing import this file too.
    if not __package__:
        _import_enclosing_package()
    from mrmpi.interpreter import remove_working_directory_from_path

    remove_working_directory_from_path()
    from mrmpi.cli.main import main

    main()
