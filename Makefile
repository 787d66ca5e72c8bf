PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

.PHONY: demo install test lint soak bench

demo: $(VENV)/.core
	@$(BIN)/counterfoil demo

install: $(VENV)/.dev

test: install tests/node_modules
	$(BIN)/python -m tests.support.programs
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: install
	$(BIN)/python -m tests.faults.remove_syncs
	$(BIN)/python -m tests.simulation.run --faults 10000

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
