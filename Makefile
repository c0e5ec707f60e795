PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-thorough test-deployed lint

demo: .venv/installed
	for bundle in bundles/*/; do $(BIN)/python -m monai.bundle run --config_file $${bundle}configs/inference.json || exit 1; done

test: .venv/installed
	$(PYTEST) -m "not thorough"

test-thorough: .venv/installed
	$(PYTEST) -m thorough

test-deployed: .venv/installed
	$(BIN)/python -m pytest tests/deployed

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
