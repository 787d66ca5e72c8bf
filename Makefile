PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

CORE_TESTS := $(addprefix tests/,artifacts calls cli context ledger snapshots transcripts upkeep)
NODE_MODULES := tests/node_modules
BENCHMARKS ?= steps growth resume calls telemetry queries wrap hosts watch history recall edits drift inspector workers upkeep frameworks

# The tests sync very often and model power loss themselves, so they run in memory where there is room.
IN_MEMORY := $(shell df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 8000000 { print "TMPDIR=/dev/shm" }')

# Or each of the tests' thousands of processes would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install hosts test test-lowest test-newest-hosts lint soak bench

demo: $(VENV)/.core
	@$(BIN)/counterfoil demo

install: $(VENV)/.dev

hosts: install
	$(BIN)/python -m tests.support.hosts

test: install $(NODE_MODULES) hosts
	$(BIN)/python -m tests.support.programs
	@$(BIN)/pytest --collect-only >/dev/null || true  # compiles once what each worker imports; the run reports errors
	$(IN_MEMORY) $(BIN)/pytest --numprocesses 4 --dist worksteal -m "not soak"

test-newest-hosts: export COUNTERFOIL_TEST_HOSTS = newest
test-newest-hosts: hosts
	$(IN_MEMORY) $(BIN)/pytest --numprocesses 2 tests/hosts/real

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

soak: install $(NODE_MODULES) hosts
	$(BIN)/python -m tests.support.programs
	$(IN_MEMORY) $(BIN)/pytest --numprocesses 4 --dist worksteal -m soak
	$(IN_MEMORY) $(BIN)/python -m tests.faults.remove_syncs
	$(IN_MEMORY) $(BIN)/python -m tests.simulation.remove_fixes
	$(IN_MEMORY) $(BIN)/python -m tests.faults.interrupt_all
	$(IN_MEMORY) $(BIN)/python -m tests.simulation.run --faults 10000
	$(IN_MEMORY) $(BIN)/python -m tests.simulation.run --faults 2000 --postgresql
	$(IN_MEMORY) $(BIN)/python -m tests.context.odd_histories 10000

bench: install $(NODE_MODULES) hosts
	$(INSTALL) --group bench
	$(BIN)/python -m tests.support.programs
	@missed=0; for name in $(BENCHMARKS); do \
		echo; echo "== $$name"; $(BIN)/python -m benchmarks.$$name || missed=1; \
	done; exit $$missed

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.core: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@

$(NODE_MODULES): %/node_modules: %/package.json | $(VENV)/.dev
	$(BIN)/python -m tests.support.programs $*
	@touch $@
