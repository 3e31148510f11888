PYTHON ?= python3
BIN = .venv/bin

# Without cached bytecode, every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: baseline lint test bench

baseline: .venv/installed
	$(BIN)/pytest --lcdl-suite cheap_model_baseline --lcdl-out reports/baseline.json $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Other Pythons, the lower bounds, other plugins, the frameworks and installing are left to .ci/run.
test: lint
	$(BIN)/pytest -q -n auto --dist worksteal $(ARGS)
	$(BIN)/pytest -q --lcdl-suite all --lcdl-out 'reports/{suite}.json'

bench: .venv/installed
	$(BIN)/python bench/compare.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e '.[dev]'
	touch $@
