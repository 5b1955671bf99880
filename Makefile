# make demo | test | test-cluster | test-rendering | verify | lint | wheel | lock
# make bench | sweep | gpu-bench | gpu-check
# make paper [SIZE=smoke|default|full], or one of $(PAPER) below | fit-coverage | api
# CUDA=12 or CUDA=13 installs that CUDA build of JAX. PYTHON chooses the interpreter.
PYTHON ?= python$(shell cat .python-version)
CUDA ?=
VENV ?= .venv
RESULTS ?= results
# Conda's compilers put a program of this name in the environment. The command line wins over this.
SIZE := $(or $(filter smoke default full,$(SIZE)),default)
DATASETS ?= $(if $(filter smoke,$(SIZE)),16,$(if $(filter full,$(SIZE)),100000,1000))
INCUMBENCY ?=

BIN := $(VENV)/bin
ifneq ($(filter-out 12 13,$(CUDA)),)
$(error CUDA must be 12 or 13, or be left out for the CPU)
endif
ifneq ($(filter-out smoke default full,$(SIZE)),)
$(error SIZE must be smoke, default or full)
endif
comma := ,
GPU_EXTRA := $(if $(CUDA),$(comma)cuda$(CUDA))
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -c requirements.lock
PACKAGE := $(VENV)/package$(CUDA).installed
TOOLS := $(VENV)/tools$(CUDA).installed
# The workers fill the cores, and on full cores the threads of a BLAS spend their time waiting.
# Tests mostly compile, so all of their code gets the optimisation level that studies use.
PYTEST := OPENBLAS_NUM_THREADS=1 XLA_FLAGS="--xla_backend_optimization_level=2 $$XLA_FLAGS" \
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

BENCHMARKS := benchmark $(addsuffix _benchmark,chain repair theory reading fit startup scaling)
THEOREMS := theorem-2-1 theorem-3-1-recentring theorem-3-1-decay theorem-3-1-size \
	theorem-3-1-lipschitz theorem-4-2 proposition-2 theorem-4-3 theorem-5-1
TABLES := student-t-table weibull-table
PAPER := $(THEOREMS) $(TABLES) density-figures incumbency
OUT := $(RESULTS)$(addprefix /,$(filter-out default,$(SIZE)))
INDEX := $(BIN)/python -m experiments.paper_index --out $(OUT) --size $(SIZE)
# A result is stale once its script, its configs or one of these has changed.
SHARED := pyproject.toml experiments/paper.py
script = experiments/$(subst -,_,$(1)).py
built = $(OUT)/$(1)/$(if $(filter $(1),$(TABLES)),.built-$(DATASETS),claims.csv)

.PHONY: demo install test test-cluster test-rendering verify lint bench sweep gpu-bench gpu-check
.PHONY: paper $(PAPER) fit-coverage api wheel lock

demo: $(PACKAGE)
	$(BIN)/bvmjax run configs/demo.toml --out $(RESULTS)/demo
	$(BIN)/bvmjax report $(RESULTS)/demo

install: $(PACKAGE)

test: $(TOOLS)
	$(PYTEST)

test-cluster: $(TOOLS)
	$(BIN)/pytest -q -m cluster tests/cluster

test-rendering: $(TOOLS)
	$(BIN)/pytest -q -m rendering tests/report

verify: $(TOOLS)
	$(PYTEST) -m verify -rP

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(TOOLS)
	set -e; for part in $(BENCHMARKS); do \
		$(BIN)/python -m experiments.$$part --out $(RESULTS)/$$(echo $$part | tr _ -).json; \
	done

sweep: $(TOOLS)
	$(BIN)/python -m experiments.sweep --out $(RESULTS)/sweep.json

gpu-check: $(TOOLS)
	$(BIN)/python -m experiments.gpu_check --out $(RESULTS)/gpu-check.json

gpu-bench: $(TOOLS)
	$(BIN)/python -m experiments.gpu_benchmark --out $(RESULTS)/gpu-benchmark.json

# The incumbency data come from the network, which a smoke run leaves alone. Without them, the index
# says that this result is not built.
paper: $(foreach name,$(filter-out incumbency,$(PAPER)),$(call built,$(name)))
ifneq ($(SIZE)$(value INCUMBENCY),smoke)
	-$(MAKE) --no-print-directory $(call built,incumbency)
endif
	$(INDEX) $(PAPER)

.SECONDEXPANSION:
$(PAPER): $$(call built,$$@)
	$(INDEX) $@

$(OUT)/%/claims.csv: $$(call script,$$*) $(SHARED) | $(PACKAGE)
	$(BIN)/python -m experiments.$(subst -,_,$*) --out $(@D) --size $(SIZE)

$(OUT)/%/.built-$(DATASETS): $$(call script,$$*) $(SHARED) experiments/published.py | $(PACKAGE)
	$(BIN)/python -m experiments.$(subst -,_,$*) --out $(@D) --datasets $(DATASETS)
	@touch $@

$(call built,density-figures): $(call script,density-figures) $(SHARED) | $(PACKAGE)
	$(BIN)/python -m experiments.density_figures --out $(@D)

# The path goes through the environment, so the shell never reads it as a command.
$(call built,incumbency): export INCUMBENCY_FILE = $(value INCUMBENCY)
$(call built,incumbency): $(call script,incumbency) $(SHARED) | $(TOOLS)
	$(BIN)/python -m experiments.incumbency --out $(@D) --data "$$INCUMBENCY_FILE"

# Asked for by name with a file, it reads that file whatever was built before.
$(call built,incumbency): $(and $(value INCUMBENCY),$(filter incumbency,$(MAKECMDGOALS)),FORCE)
FORCE:

$(call built,theorem-2-1): configs/laplace_transform.toml
$(call built,theorem-3-1-recentring): configs/demo.toml
$(call built,theorem-3-1-decay): configs/decays.toml
$(call built,theorem-3-1-size): configs/few_coefficients.toml
$(call built,theorem-3-1-lipschitz): configs/lipschitz.toml
$(call built,theorem-4-2): configs/histograms.toml configs/poisson_histograms.toml
$(call built,proposition-2): configs/adaptation.toml
$(call built,theorem-4-3): configs/gaussian_processes.toml configs/oversmoothing.toml
$(call built,theorem-5-1): configs/autoregression.toml
$(call built,student-t-table): configs/student_t.toml
$(call built,weibull-table): configs/weibull.toml

fit-coverage: $(PACKAGE)
	$(BIN)/python -m experiments.fit_coverage regression --out $(RESULTS)/$@ --datasets $(DATASETS)
	$(BIN)/python -m experiments.fit_coverage density --out $(RESULTS)/$@ --datasets $(DATASETS)
	$(BIN)/python -m experiments.fit_coverage autoregression --out $(RESULTS)/$@ --datasets $(DATASETS)

api: $(PACKAGE)
	$(BIN)/python -m experiments.api_reference --out docs/api.md

wheel: $(UV)
	$(UV) build --wheel --python $(BIN)/python

lock: $(UV)
	$(UV) pip compile pyproject.toml --quiet --all-extras --universal --upgrade \
		--no-annotate --custom-compile-command "make lock" -o requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit("bvmjax needs Python 3.14 or newer: set PYTHON" if sys.version_info < (3, 14) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c requirements.lock uv

$(PACKAGE): pyproject.toml requirements.lock | $(UV)
	$(INSTALL) -e ".$(if $(CUDA),[cuda$(CUDA)])"
	@touch $@

$(TOOLS): pyproject.toml requirements.lock | $(UV)
	$(INSTALL) -e ".[dev$(GPU_EXTRA)]"
	@touch $@
