# make demo | test | test-cluster | verify | lint | bench | gpu-check | wheel | lock
# make student-t-table | weibull-table | incumbency | density-figures | fit-coverage
# CUDA=12 or CUDA=13 installs that CUDA build of JAX. PYTHON chooses the interpreter.
PYTHON ?= python3
CUDA ?=
VENV ?= .venv
RESULTS ?= results
DATASETS ?= 1000
INCUMBENCY ?=

BIN := $(VENV)/bin
ifneq ($(filter-out 12 13,$(CUDA)),)
$(error CUDA must be 12 or 13, or be left out for the CPU)
endif
comma := ,
GPU_EXTRA := $(if $(CUDA),$(comma)cuda$(CUDA))
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -c requirements.lock
PACKAGE := $(VENV)/package$(CUDA).installed
TOOLS := $(VENV)/tools$(CUDA).installed
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo install test test-cluster verify lint bench gpu-check wheel lock
.PHONY: student-t-table weibull-table incumbency density-figures fit-coverage

demo: $(PACKAGE)
	$(BIN)/bvmjax run configs/demo.toml --out $(RESULTS)/demo

install: $(PACKAGE)

test: $(TOOLS)
	$(PYTEST)

test-cluster: $(TOOLS)
	$(BIN)/pytest -q -m cluster tests/cluster

verify: $(TOOLS)
	$(PYTEST) -m verify -rP

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(TOOLS)
	$(BIN)/python -m experiments.benchmark --out $(RESULTS)/benchmark.json
	$(BIN)/python -m experiments.theory_benchmark --out $(RESULTS)/theory-benchmark.json
	$(BIN)/python -m experiments.augmentation_benchmark --out $(RESULTS)/augmentation-benchmark.json
	$(BIN)/python -m experiments.fit_benchmark --out $(RESULTS)/fit-benchmark.json
	$(BIN)/python -m experiments.scaling_benchmark --out $(RESULTS)/scaling-benchmark.json

gpu-check: $(TOOLS)
	$(BIN)/python -m experiments.gpu_check --out $(RESULTS)/gpu-check.json

student-t-table weibull-table: $(PACKAGE)
	$(BIN)/python -m experiments.$(subst -,_,$@) --out $(RESULTS)/$@ --datasets $(DATASETS)

# The path goes through the environment, so the shell never reads it as a command.
incumbency: export INCUMBENCY_FILE = $(value INCUMBENCY)
incumbency: $(TOOLS)
	$(BIN)/python -m experiments.incumbency --out $(RESULTS)/$@ --data "$$INCUMBENCY_FILE"

fit-coverage: $(PACKAGE)
	$(BIN)/python -m experiments.fit_coverage regression --out $(RESULTS)/$@ --datasets $(DATASETS)
	$(BIN)/python -m experiments.fit_coverage density --out $(RESULTS)/$@ --datasets $(DATASETS)
	$(BIN)/python -m experiments.fit_coverage autoregression --out $(RESULTS)/$@ --datasets $(DATASETS)

density-figures: $(TOOLS)
	$(BIN)/python -m experiments.density_figures --out $(RESULTS)/$@

wheel: $(UV)
	$(UV) build --wheel --python $(BIN)/python

lock: $(UV)
	$(UV) pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" -o requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit("bvmjax needs Python 3.11 or newer: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c requirements.lock uv

$(PACKAGE): pyproject.toml requirements.lock | $(UV)
	$(INSTALL) -e ".$(if $(CUDA),[cuda$(CUDA)])"
	@touch $@

$(TOOLS): pyproject.toml requirements.lock | $(UV)
	$(INSTALL) -e ".[dev$(GPU_EXTRA)]"
	@touch $@
