PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: generate demo test lint bench test-models

generate: $(VENV)/.has-core
	$(BIN)/nodegen generate

demo: generate
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet --diff .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/nodegen generate --check

# These two download pretrained models, and install PyTorch to export some of them.
test-models: $(VENV)/.has-models
	$(BIN)/pytest -q -m models

bench: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
