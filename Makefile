# Each target installs what it needs into .venv, or into the folder that VENV names.
VENV ?= .venv
PYTHON ?= python3
PYTHONS ?= python3.11 python3.13
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

# 12 or 13, by the NVIDIA driver, and empty without one. `make demo CUDA=` keeps to the CPU.
CUDA := $(shell $(PYTHON) deploy/cuda_version.py)
comma := ,
DEMO_EXTRAS = demo$(if $(CUDA),$(comma)cuda$(CUDA))
TEST_EXTRAS = $(if $(CUDA),test-tools$(comma)cuda$(CUDA)$(comma)ucx$(CUDA),test)

APT := DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends
CONDA ?= micromamba
TOOLS := $(abspath $(VENV))/tools
CHECK := PATH="$(TOOLS)/bin:$$PATH" $(BIN)/python -m pytest -m deployment
# Runs what follows in a network that has only loopback.
PRIVATELY := tests/deploy/loopback env

.PHONY: help demo test test-quick test-sanitized lint format test-packaging test-slurm test-kubernetes test-docker

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-16s %s\n", $$1, $$2}'

demo: $(VENV)/has-$(DEMO_EXTRAS) ## Train and score a model of flight delays on a local cluster
	$(BIN)/python examples/flights.py

# One process more than cores, up to four, since the tests of faults spend much of their time waiting.
PROCESSES ?= $(shell $(PYTHON) -c 'import os; print(min(4, os.cpu_count() + 1))')
# One thread each, since XGBoost's spin while they wait. A file's tests share their clusters, and
# files keep their order: by default the slowest, which have few tests, would be left for the end.
test: $(VENV)/has-$(TEST_EXTRAS) ## Run the tests; ARGS go to pytest
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n $(PROCESSES) --dist loadfile \
	    --no-loadscope-reorder $(ARGS)

SLOW := backend cli collective dask data/files deploy examples jobs service stores \
    tree/test_flights.py test_docs.py test_same_predictions.py
test-quick: ## Run the library's own tests, in about a minute
	$(MAKE) test ARGS="$(SLOW:%=--ignore=tests/%) -k 'not emulated' $(ARGS)"

lint: $(VENV)/has-lint ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/has-lint ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# CuPy's and Thrust's own kernels are left out. Without its pool, CuPy's arrays have true bounds.
SANITIZER = compute-sanitizer --target-processes all --error-exitcode 1 --report-api-errors no \
    $(foreach name,cupy cub thrust,--kernel-name-exclude kns=$(name))
test-sanitized: $(VENV)/has-$(TEST_EXTRAS) ## Run every kernel under memcheck and racecheck, on a GPU
	for tool in memcheck racecheck; do $(SANITIZER) --tool $$tool $(BIN)/python -m pytest -m gpu \
	    -p tests.unpooled $(or $(ARGS),tests/backend/test_every_kernel.py) || exit; done

test-packaging: $(VENV)/has-$(TEST_EXTRAS) ## Install cleanly on each of PYTHONS, and train
	PYTHONS="$(PYTHONS)" $(CHECK) tests/test_packaging.py $(ARGS)

# The next three need root on Debian; the last two also micromamba, or CONDA=conda.
test-slurm: $(VENV)/has-$(TEST_EXTRAS) $(VENV)/has-slurm ## Train under a real Slurm
	apt-get update -qq && $(APT) iproute2 munge openssl shellcheck slurm-wlm
	$(PRIVATELY) $(CHECK) tests/deploy/test_slurm.py $(ARGS)

test-kubernetes: $(VENV)/has-$(TEST_EXTRAS) $(TOOLS) ## Install the chart on a real API server
	apt-get update -qq && $(APT) iproute2 openssl
	$(INSTALL) dask-kubernetes
	$(PRIVATELY) $(CHECK) tests/deploy/test_chart.py tests/deploy/test_kubernetes.py $(ARGS)

test-docker: $(VENV)/has-$(TEST_EXTRAS) $(TOOLS) ## Build both images, and train in one
	apt-get update -qq && $(APT) buildah debootstrap iproute2
	$(CHECK) tests/deploy/test_docker.py $(ARGS)

$(TOOLS): | $(BIN)/pip
	$(CONDA) create --yes --prefix $@ --override-channels --channel conda-forge \
	    docker-compose etcd kubernetes-client kubernetes-helm kubernetes-server

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
	    || { echo "This needs Python 3.11 or later: make PYTHON=/path/to/python ..."; exit 1; }
	$(PYTHON) -m venv $(VENV)

# A file that stands for the package, installed with the extras in its name.
$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@
