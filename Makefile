PYTHON ?= $(shell command -v python3.11 || command -v python3)
# Further extras to install, such as `make test EXTRAS=dev,spark,mlflow,ray,s3`.
EXTRAS ?= dev
PYTEST ?=
# Options of the fault test, such as `make chaos CHAOS="--faults 40 --seed 7"`.
CHAOS ?=

BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)

export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: install demo dev test check chaos bench docs lock

install: $(INSTALLED)

# Without compiled bytecode, every process would compile Dagster again.
$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet "$$(grep '^uv==' requirements.lock)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraints requirements.lock --editable '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q notebook_platform
	touch $@

demo: install
	$(BIN)/nbp -C examples/weather run weather

dev: install
	$(BIN)/nbp -C examples/weather dev

test: install
	$(BIN)/pytest --numprocesses=logical --dist=loadfile --no-loadscope-reorder \
		$(or $(PYTEST),-m 'not service and not kubernetes')

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: install
	$(BIN)/python -m notebook_platform_tests.chaos $(CHAOS)

bench: install
	$(BIN)/python -m benchmarks

docs: install
	$(BIN)/python -m notebook_platform.registry.reference > docs/registry.md

lock:
	$(BIN)/uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate --output-file requirements.lock
