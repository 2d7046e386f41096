PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: conformance test lint benchmark scoreboard

conformance: $(VENV)/.installed
	$(BIN)/opgauge run --target cpu,numba

test: $(VENV)/.installed
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Add the peers first with: .venv/bin/pip install jax torch
benchmark: $(VENV)/.installed
	$(BIN)/python -m benchmarks

# Add the targets first with: .venv/bin/pip install -e '.[iree,jax,openvino,torch,tvm]'
scoreboard: $(VENV)/.installed
	$(BIN)/python -m benchmarks.scoreboard $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
