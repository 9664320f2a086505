PYTHON ?= python3
BIN := .venv/bin
# uv then trusts what the rest of the machine trusts, such as a campus proxy's certificate.
UV := UV_SYSTEM_CERTS=1 $(BIN)/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python
# Tests spend a third of their time waiting for services and the disk, so use spare workers.
WORKERS ?= $(shell expr $$(nproc) + 2)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo test lint format test-large bench generate dist clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-11s %s\n", $$1, $$2 }' Makefile

setup: .tools/installed .tools/setuid-apptainer ## Install sifkit, its checkers and the programs that tests run

demo: .venv/installed ## Build an image with numpy and scikit-learn, and run it
	@mkdir -p build/demo && cp recipes/examples/demo/* build/demo
	@command -v apptainer || command -v singularity || $(BIN)/sifkit runtime install
	$(BIN)/sifkit build build/demo/sifkit.yaml -o build/demo/env.sif
	$(BIN)/hpcrun build/demo/env.sif python build/demo/train.py

test: lint setup ## Run every check
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

lint: .venv/installed ## Check style, types and import order
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/installed ## Fix what ruff can fix
	$(BIN)/ruff check --fix --exit-zero --quiet
	$(BIN)/ruff format

test-large: setup ## Run the tests that move gigabytes
	$(BIN)/pytest -m large $(ARGS)

# With its own mount namespace, an interrupted run leaves no mount behind.
bench: setup ## Measure beside cotainr and rclone: 70 minutes, 50 GB of disk, root
	$(INSTALL) --group bench
	unshare --mount $(BIN)/python -m tests.benchmarks $(ARGS)

generate: setup ## Rewrite hpcrun's copy of the recipes, docs/reference/ and the golden files
	$(BIN)/python -m sifkit.sites.hpcrun_script
	$(BIN)/pytest --quiet --update-golden -m golden

dist: .venv/installed ## Make a release's files: the wheel, hpcrun and sifkit.sif
	rm -rf dist
	$(UV) build --quiet --wheel --python $(BIN)/python
	$(BIN)/sifkit launcher -o dist/hpcrun
	@command -v apptainer || command -v singularity || $(BIN)/sifkit runtime install
	$(BIN)/sifkit build recipes/examples/sifkit/sifkit.yaml --require-tests -o dist/sifkit.sif

clean: ## Remove all that these targets made
	rm -rf .venv .tools build dist

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(INSTALL) --editable '.[docker]' --group dev
	@touch $@

.tools/installed: .venv/installed tests/support/tools.py
	$(BIN)/python -m tests.support.tools
	@touch $@

.tools/setuid-apptainer: tests/support/setuid_runtime.py | .tools/installed
	$(BIN)/python -m tests.support.setuid_runtime
	@touch -c $@
