PYTHON ?= python3
BIN := .venv/bin
# More workers than cores, since most tests wait for other processes.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist worksteal
ON_FAILURE := exit $$?

.PHONY: demo test quick shared lint setup compiled

demo: .venv/runs
	$(BIN)/wattherd demo

test: compiled
	$(PYTEST) || $(ON_FAILURE)

quick: compiled
	$(PYTEST) -m "not (ssh or firmware or web or slurm or hardware or cloud or service or released or slow or shared)"

shared: compiled
	$(PYTEST) -m shared

# The tests start hundreds of processes, and where Python may not cache byte code each would compile it all again.
compiled: setup
	$(BIN)/python -m compileall -q host scheduler firmware

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: .venv/installed

# The product alone, without the tools that test it.
.venv/runs: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/runs
