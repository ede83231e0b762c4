PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
# Versions to take instead of the lowest, such as torch==2.13.0 where only that is a CPU build.
PINS ?=
TEST_TOOLS := hypothesis onnxruntime polars pytest
QUICK_TESTS ?= tests/io tests/columns tests/encoding tests/export tests/likelihood tests/trust tests/cli/test_fit_predict.py

.PHONY: demo test docs test-lowest format

demo: .venv/.core
	$(BIN)/demur demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mkdocs build
	$(BIN)/pytest -q -n auto --dist loadfile

# The site, in site/. A broken link or anchor fails the build.
docs: .venv/.docs
	$(BIN)/mkdocs build

# The demo and the quick tests, on the oldest release of each dependency that pyproject.toml admits.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tests/lowest_versions.py $(PINS) > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install -q -c $(LOWEST)/constraints.txt -e '.[all]' $(TEST_TOOLS)
	$(LOWEST)/bin/demur demo --output $(LOWEST)/demo
	$(LOWEST)/bin/pytest -q $(QUICK_TESTS)

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[docs]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch $@
