# Each target installs what it needs into .venv first.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# pip compiles nothing here, so the few modules in use must be cached on their first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-full test-gpu lint benchmark

demo: $(VENV)/.demo
	$(BIN)/cosem-bench demo

test: $(VENV)/.dev
	$(BIN)/pytest

test-quick: $(VENV)/.dev
	$(BIN)/pytest -m "not slow"

test-full: $(VENV)/.dev
	$(BIN)/pytest -m full_size

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.dev
	$(BIN)/pip install --quiet openvino --no-deps  # its one other dependency sends usage statistics
	$(BIN)/python -m benchmarks.engines $(ARGS)

# Runs in the active environment, which on a board is the one that has TensorRT.
test-gpu:
	$(PYTHON) -m pip install --quiet pytest hypothesis
	$(PYTHON) -m pytest -m gpu tests/gpu

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install torch==2.13.0 --editable ".[cpu,export]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable ".[dev]"
	touch $@ $(VENV)/.demo
