"""`python -m mrmpi.matmul` is `mrmpi matmul`."""

import sys

from mrmpi.interpreter import remove_working_directory_from_path

if __name__ == "__main__":
    remove_working_directory_from_path()
    from mrmpi.cli.main import main

    main(["matmul", *sys.argv[1:]])
