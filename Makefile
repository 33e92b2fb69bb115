# Each target makes the virtual environment that it needs. MPI=openmpi takes Open MPI for MPICH.
PYTHON ?= python3
MPI ?= mpich
VENV := .venv$(if $(filter mpich,$(MPI)),,-$(MPI))
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint figures bench

demo: $(VENV)/with-$(MPI)
	$(BIN)/dmsense run launch/demo.yaml

test: $(VENV)/with-test
	$(BIN)/pytest -m 'not slow' -n 2 --dist worksteal $(PYTEST_FLAGS)

test-slow: $(VENV)/with-test
	$(BIN)/pytest -m slow $(PYTEST_FLAGS)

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

.venv-bench/with-peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable '.[mpich,convex]' -r benchmarks/requirements.txt
	touch $@
