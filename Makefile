PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test quick format

demo: .venv/.core
	$(BIN)/cbnc demo

test: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

quick: .venv/.all
	$(BIN)/pytest -m "not slow"

format: .venv/.all
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,heic,review,train]"
	$(BIN)/pip install --quiet --no-deps pysodmetrics  # An oracle, which would hold NumPy and OpenCV back.
	touch $@
