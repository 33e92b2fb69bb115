# Each target makes the virtual environment that it needs. MPI=openmpi takes Open MPI for MPICH.
PYTHON ?= python3
MPI ?= mpich
VENV := .venv$(if $(filter mpich,$(MPI)),,-$(MPI))
BIN := $(VENV)/bin
# Many container images set this. Every rank of every launch would then compile the package anew.
unexport PYTHONDONTWRITEBYTECODE
LOWEST := tests/formats tests/cli/test_tools.py tests/experiment/test_experiment_file.py tests/test_docs.py \
	tests/network/test_topology_files.py tests/applications/test_examples.py tests/applications/dense/test_kernel.py

.PHONY: demo test test-slow test-open-mpi test-lowest lint figures bench

demo: $(VENV)/with-$(MPI)
	$(BIN)/dmsense run launch/demo.yaml

test: $(VENV)/with-test
	$(BIN)/pytest -m 'not slow' -n 2 --dist worksteal $(PYTEST_FLAGS)

test-slow: $(VENV)/with-test
	$(BIN)/pytest -m slow $(PYTEST_FLAGS)

# Only what depends on the MPI library, and so with few of the tests' packages.
test-open-mpi: .venv-openmpi/with-pytest
	.venv-openmpi/bin/pytest -m open_mpi tests/cli tests/launching tests/test_on_ranks.py $(PYTEST_FLAGS)

# What leans on libraries, with the oldest of each that pyproject.toml allows.
test-lowest: .venv-lowest/with-test
	.venv-lowest/bin/pytest -m 'not slow' -n 2 $(LOWEST) $(PYTEST_FLAGS)

lint: $(VENV)/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

figures: $(VENV)/with-convex
	PATH="$(abspath $(BIN)):$$PATH" sh launch/figures/rebuild.sh

bench: .venv-bench/with-peers
	.venv-bench/bin/python -m benchmarks $(NAMES)

$(VENV)/with-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[$(MPI),$*]'
	touch $@

.venv-openmpi/with-pytest: pyproject.toml
	$(PYTHON) -m venv .venv-openmpi
	.venv-openmpi/bin/pip install --quiet --editable '.[openmpi]' pytest pytest-mpi
	touch $@

# The tests' own packages come second, so that they get their newest versions but change no other.
.venv-lowest/with-test: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	.venv-lowest/bin/uv pip compile --quiet --resolution lowest-direct pyproject.toml > $@.txt
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --constraint $@.txt --editable '.[mpich]' \
		pandas pytest pytest-mpi pytest-xdist
	touch $@

.venv-bench/with-peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable '.[mpich,convex]' -r benchmarks/requirements.txt
	touch $@
