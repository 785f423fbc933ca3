PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS := .venv-peers

.PHONY: demo test lint engines bench

demo: $(VENV)/.demo
	$(BIN)/python -m jupyterlab --ip=127.0.0.1 $(if $(filter 0,$(shell id -u)),--allow-root) notebooks/tour.ipynb

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile $(TESTS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

engines: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet torch==2.13.0 jax paddlepaddle
	$(BIN)/python -m pytest -m engines

bench: $(VENV)/.dev $(PEERS)/bin/nvitop
	export PYTHONPATH=tests; set -e; \
	$(BIN)/python benchmarks/cost.py $(abspath $(PEERS))/bin/python; \
	for benchmark in pixels reading cluster; do $(BIN)/python benchmarks/$$benchmark.py; done

$(PEERS)/bin/nvitop:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet nvitop gpustat

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]' $(if $(PINS),--constraint $(PINS))
	touch $@
