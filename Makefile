PYTHON ?= python3
BIN := .venv/bin
# So that a seeded test takes the same course every time.
export PYTHONHASHSEED := 0
# Or each of the hundreds of commands that the tests run would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all unit live lint bench

demo: .venv/ready ## Start a Cassandra node, plant five faults and audit it
	$(BIN)/python -m tests.lab.demo

# Two processes: one for the tests that need no server, and one for the others, so at most two clusters run.
test: .venv/ready ## What CI runs
	$(MAKE) --no-print-directory lint
	$(MAKE) --no-print-directory --output-sync=target --keep-going -j2 unit live

test-all: lint ## Adds every Cassandra version, the image and the long failure tests
	$(BIN)/pytest

unit: .venv/ready ## Needs no server
	$(BIN)/pytest tests/unit -m "not slow"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

live: .venv/ready ## Starts the servers that it needs
	$(BIN)/pytest tests --ignore tests/unit -m "not slow" --unthrottled

bench: .venv/ready ## ONLY="partitions drift" picks some
	$(BIN)/python -m tests.bench $(ONLY)

.PHONY: deploy-files
deploy-files: .venv/ready ## Rewrite the alert rules, the dashboards and the image's pins; PINS=--upgrade renews those
	$(BIN)/python -m deploy.generate
	$(BIN)/uv pip compile --quiet --no-annotate --python-version 3.11 --python-platform linux $(PINS) \
		--custom-compile-command "make deploy-files" --output-file requirements.txt pyproject.toml

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
