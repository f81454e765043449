PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: report install test lint test-slow test-gpu test-cluster bench-workflow bench-accuracy bench-tracing bench-following bench-speed bench-logs

report: install
	$(BIN)/snakemake --cores 8 report

install: .venv/installed

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow

test-slow: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

test-cluster: .venv/installed-dev
	tests/run-cluster $(BIN)/pytest

bench-workflow: .venv/installed-dev
	$(BIN)/python benchmarks/workflow.py

bench-accuracy: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/accuracy/run_late.py
	$(BIN)/python benchmarks/accuracy/run.py

bench-tracing: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/tracing_cost.py

bench-following: install
	$(BIN)/python benchmarks/following.py

bench-speed: .venv/installed-dev
	$(BIN)/python benchmarks/speed/overhead.py
	$(BIN)/python benchmarks/speed/causes.py
	$(BIN)/python benchmarks/speed/run.py

bench-logs: install
	$(BIN)/python benchmarks/log_reading.py

# Needs only torch and pytest, so it uses the Python that is there.
test-gpu:
	$(PYTHON) -m pytest tests/test_gpu.py

.venv/installed: envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --requirement envs/requirements.txt --editable .
	$(BIN)/python -m compileall -q src  # As pip does for a wheel. Each of a report's steps imports it.
	touch $@

.venv/installed-dev: envs/requirements-dev.txt .venv/installed
	$(PIP) --requirement envs/requirements-dev.txt
	touch $@
