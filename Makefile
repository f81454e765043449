PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: report install docs test lint test-slow test-kernels test-gpu test-oldest gpu-wheels gpu-check test-cluster bench-workflow bench-accuracy bench-mutants bench-check bench-converge bench-tracing bench-against bench-following bench-speed bench-real bench-logs bench-protection

report: install
	$(BIN)/snakemake --cores 8 report

install: .venv/installed

docs: install
	$(BIN)/python docs/generate.py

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

test-kernels: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(PIP) --no-deps --no-build-isolation --upgrade --target .cache/kernels --requirement envs/requirements-kernels.txt
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/verify/test_kernels.py

# A test of each use of torch, Snakemake and DVC. Others train with features that the oldest torch lacks.
OLDEST_TESTS := tests/baselines/test_baselines.py tests/probe/test_probe.py \
	tests/pipeline/test_workflow.py::test_a_baselines_life \
	tests/probe/test_profiling.py::test_counters_repeat_and_count_both_micro_batches \
	tests/protection/test_files.py::test_an_open_loop_run_leaves_no_checkpoint \
	tests/verify/test_float64.py::test_another_style_is_equivalent \
	tests/verify/test_float64.py::test_the_first_operator_that_differs_is_named_with_its_line \
	tests/verify/test_open_loop.py::test_a_bug_is_found_in_any_style \
	tests/verify/test_whole_run.py::test_a_short_script_is_computed_to_its_end
OLDEST ?= .cache/oldest

test-oldest:
	test -x $(OLDEST)/bin/pip || $(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --requirement envs/requirements-oldest.txt --editable . hypothesis pytest
	$(OLDEST)/bin/pytest -m "not slow" $(OLDEST_TESTS)

test-cluster: .venv/installed-dev
	tests/run-cluster $(BIN)/pytest

bench-workflow: .venv/installed-dev
	$(BIN)/python benchmarks/workflow.py $(ARGS)

bench-accuracy: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/accuracy/run_late.py
	$(BIN)/python benchmarks/accuracy/run.py

bench-mutants: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/mutants/run.py $(ARGS)

bench-check: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/unsound/run.py $(ARGS)

bench-converge: install
	$(BIN)/python benchmarks/converge.py

bench-tracing: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/tracing_cost.py

bench-against: install
	$(BIN)/python benchmarks/against.py $(ARGS)

bench-following: install
	$(BIN)/python benchmarks/following.py $(ARGS)

bench-speed: .venv/installed-dev
	$(BIN)/python benchmarks/speed/overhead.py
	$(BIN)/python benchmarks/speed/causes.py
	$(BIN)/python benchmarks/speed/run.py

bench-real: .venv/installed-dev
	$(PIP) --requirement envs/requirements-frameworks.txt
	$(BIN)/python benchmarks/speed/on_real_scripts.py $(or $(ARGS),trainer budget ranks causes)

bench-logs: install
	$(BIN)/python benchmarks/log_reading.py
	$(BIN)/python benchmarks/log_diff.py

bench-protection: install
	$(BIN)/python benchmarks/protection.py

# Needs only torch and pytest, so it uses the Python that is there.
test-gpu:
	$(PYTHON) -m pytest tests/test_gpu.py

# The wheels that a GPU machine without a network lacks. See docs/development.md.
gpu-wheels: install
	$(BIN)/python checks/gather_wheels.py $(ARGS)

gpu-check:
	$(PYTHON) checks/install_offline.py .wheels .cache/gpu-check/env
	.cache/gpu-check/env/bin/python checks/gpu_check.py $(ARGS)

.venv/installed: envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --requirement envs/requirements.txt --editable .
	$(BIN)/python -m compileall -q src  # As pip does for a wheel. Each of a report's steps imports it.
	touch $@

.venv/installed-dev: envs/requirements-dev.txt .venv/installed
	$(PIP) --requirement envs/requirements-dev.txt
	touch $@
