PYTHON ?= python3
BIN = .venv/bin

.PHONY: baseline test bench

baseline: .venv/installed
	$(BIN)/pytest --lcdl-suite cheap_model_baseline --lcdl-out reports/baseline.json $(ARGS)

test: .venv/installed-dev
	$(BIN)/tox $(ARGS)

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
