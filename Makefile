# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo dist examples test lint

.venv/installed-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[onednn]" --group $*
	touch $@

demo: .venv/installed-demo
	$(BIN)/python examples/demo.py $(if $(NPY),"$(NPY)")

examples: .venv/installed-examples
	$(BIN)/python examples/embedding.py $(if $(MODEL),"$(MODEL)")
	$(BIN)/python examples/image_loader.py
	$(BIN)/python examples/vegetation.py
	$(BIN)/python examples/left_join.py
	$(BIN)/python examples/solver.py
	$(BIN)/python examples/kmeans.py
	$(BIN)/python examples/wind_chill.py
	$(BIN)/python examples/ising.py

dist: .venv/installed-test
	$(BIN)/python -m build

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest --numprocesses=auto $(ARGS)

-include benchmarks/targets.mk tests/*.mk
