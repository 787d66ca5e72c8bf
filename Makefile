PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

CORE_TESTS := $(addprefix tests/,artifacts calls cli context ledger snapshots transcripts upkeep)
BENCHMARKS ?= steps calls wrap recall edits drift inspector workers upkeep frameworks

# The tests sync very often and model power loss themselves, so they run in memory where there is room.
IN_MEMORY := $(shell df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 8000000 { print "TMPDIR=/dev/shm" }')

.PHONY: demo install test test-lowest lint soak bench

demo: $(VENV)/.core
	@$(BIN)/counterfoil demo

install: $(VENV)/.dev

test: install tests/node_modules
	$(BIN)/python -m tests.support.programs
	$(BIN)/python -m compileall -q src
	$(IN_MEMORY) $(BIN)/pytest --numprocesses 3 --dist worksteal

test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest --group core-tests
	$(IN_MEMORY) $(VENV)-lowest/bin/pytest --numprocesses 3 --database sqlite -m "not postgresql" $(CORE_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: install
	$(IN_MEMORY) $(BIN)/python -m tests.faults.remove_syncs
	$(IN_MEMORY) $(BIN)/python -m tests.simulation.run --faults 10000

bench: install tests/node_modules
	$(INSTALL) --group bench
	$(BIN)/python -m tests.support.programs
	@for name in $(BENCHMARKS); do echo; echo "== $$name"; $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.core: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@

tests/node_modules: tests/package.json
	cd tests && npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	@touch $@
