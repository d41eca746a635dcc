import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="mrmpi",
    version=re.search(r'__version__ = "(.*)"', (HERE / "mrmpi/__init__.py").read_text())[1],
    description="MapReduce on MPI, and matrix products of any size over any semiring",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="BSD-3-Clause",
    python_requires=">=3.14",  # h5py has no build for 3.15 yet.
    # `kernels/` and `io/` are reached through the links in `mrmpi/`.
    packages=find_packages(include=["mrmpi", "mrmpi.*"]),
    package_data={"": ["py.typed", "*.sql", "*.html", "series/*.toml", "scripts/**/*"]},
    install_requires=[
        "cloudpickle>=3.1.2",
        "h5py>=3.16",
        "jinja2>=3.1",
        "llvmlite>=0.50",
        "matplotlib>=3.11",
        "mpi4py>=4.1",
        "numpy>=2.6",
        "psutil>=7.2",
        "pyarrow>=27",
        "scipy>=1.18",
        "threadpoolctl>=3.8",
        "xxhash>=4.1",
    ],
    extras_require={
        "mpich": ["mpich"],
        "zarr": ["zarr>=3.5"],
        "test": ["hypothesis", "netCDF4", "pytest", "pytest-timeout", "pytest-xdist", "zarr"],
        "lint": ["import-linter>=2.18", "mypy", "ruff"],
        "bench": ["dask[array]", "duckdb", "polars", "py-spy", "pyspark", "python-flint", "zarr"],
    },
    entry_points={"console_scripts": ["mrmpi = mrmpi.cli.main:main"]},
)
