PYTHON ?= python3
BIN := .venv/bin
# Two test files at a time need about 16 GB for their engines.
JOBS ?= $(shell awk '/MemTotal/ { print ($$2 > 20e6 ? 2 : 0) }' /proc/meminfo)
PYTEST = $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-long lint bench

# Where Python may not write bytecode, every command would compile Paddock anew.
install: .venv/.installed
	@$(BIN)/python -m compileall -q paddock assets resources dagster_project

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11, 5) <= sys.version_info < (3, 14) else "Paddock needs Python 3.11.5 to 3.13. Name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(if $(PIP_INDEX_URL),UV_DEFAULT_INDEX='$(PIP_INDEX_URL)') $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/paddock demo $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not long and not benchmark" $(ARGS)

test-long: install
	$(PYTEST) -m long $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)
