PYTHON ?= python$(shell cat .python-version)
# A machine with its own MPI keeps it. The tests always get MPICH too, and use every MPI they find.
MPI_EXTRA := $(if $(shell command -v mpiexec),,[mpich])
DEV := .venv-dev

.PHONY: demo test test-oldest lint chaos cluster thesis bench clean

demo: .venv/ready
	.venv/bin/python -m mrmpi.matmul -n 4

thesis: .venv/ready
	.venv/bin/mrmpi experiment laptop -o build/thesis

# The tests start hundreds of processes, which may be forbidden to cache bytecode themselves.
test: $(DEV)/ready
	$(DEV)/bin/python -m compileall -q mrmpi mrmpi/io mrmpi/kernels
	$(DEV)/bin/python -m pytest -n auto --dist worksteal --doctest-modules tests mrmpi

# The same tests, with each library at the oldest version that setup.py allows.
test-oldest:
	mkdir -p build && sed -n 's/^ *"\([a-z0-9]*\)>=\([0-9.]*\)",$$/\1==\2/p' setup.py >build/oldest.txt
	PIP_CONSTRAINT=$(CURDIR)/build/oldest.txt $(MAKE) test DEV=build/venv-oldest

# mypy takes the top-level io/ for the standard module, so it runs where only the package is seen.
lint: $(DEV)/ready
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	mkdir -p build/mypy && ln -sfn ../../mrmpi build/mypy/mrmpi
	cd build/mypy && ../../$(DEV)/bin/mypy --config-file ../../pyproject.toml -p mrmpi
	$(DEV)/bin/lint-imports

chaos: $(DEV)/ready
	$(DEV)/bin/python tests/chaos.py

# A shell on the master of 16 nodes, or one command: make cluster RUN="srun -n 8 mrmpi doctor"
cluster: $(DEV)/ready
	$(DEV)/bin/python tests/cluster.py $(if $(NODES),--nodes $(NODES)) $(if $(RUN),"$$RUN")

# BENCH names the cases to run, as in: make bench BENCH="start-up float64-8192"
bench: $(DEV)/ready
	$(DEV)/bin/pip install --quiet --editable '.[bench]'
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(DEV)/bin/python benchmarks/run.py $(BENCH)

clean:
	rm -rf .venv $(DEV) build dist *.egg-info

.venv/ready: setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.$(MPI_EXTRA)'
	touch $@

$(DEV)/ready: setup.py
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --editable '.[mpich,test,lint]'
	touch $@
