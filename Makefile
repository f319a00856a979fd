# Each target does its own set-up, given Python 3.11 or later, git and make.
PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.complete
WHEELS := .tools/wheels/.complete
JOB_LOCKS := requirements/runtime.txt requirements/build.txt requirements/uv.txt

COMPILE = $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.11 \
	--no-annotate --custom-compile-command "make lock"

# `make quick` leaves out the folders that run whole jobs, and the tests marked `slow`.
QUICK := language engine fs process secrets git store views dryrun providers protocol formats \
	registries docs packaging/test_generated.py

.PHONY: test thorough quick trials living demo lint generate bench lock venv wheels

test: $(VENV) $(WHEELS)
	scripts/with-namespaces.sh $(BIN)/pytest -n auto --dist worksteal $(ARGS)

thorough:
	$(MAKE) test ARGS='--thorough $(ARGS)'

quick: $(VENV)
	scripts/with-namespaces.sh $(BIN)/pytest -q -n auto --dist worksteal -m "not slow" \
		$(addprefix tests/,$(QUICK)) $(ARGS)

trials: $(VENV)
	scripts/with-namespaces.sh $(BIN)/python -m tests.crash $(ARGS)

living: $(VENV)
	scripts/with-namespaces.sh $(BIN)/python -m tests.living $(ARGS)

demo: $(VENV)
	$(BIN)/python examples/demo/play.py

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the files that are derived from the source. A test fails while one is stale.
generate: $(VENV)
	$(BIN)/python -m generate

bench: $(VENV) $(WHEELS)
	scripts/with-namespaces.sh $(BIN)/python -m benchmarks $(ARGS)

# Keeps the versions that are locked. To move on: make lock ARGS=--upgrade
lock: | $(BIN)/uv
	$(COMPILE) $(ARGS) pyproject.toml --group dev -o requirements/dev.txt
	$(COMPILE) -c requirements/dev.txt pyproject.toml -o requirements/runtime.txt
	$(COMPILE) -c requirements/dev.txt --group build -o requirements/build.txt
	$(COMPILE) -c requirements/dev.txt --group uv -o requirements/uv.txt

venv: $(VENV)
wheels: $(WHEELS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Baton needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/uv.txt

$(VENV): pyproject.toml requirements/dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--require-hashes -r requirements/dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	touch $@

# The tests' CI jobs have no network, and install Baton from this folder.
$(WHEELS): $(JOB_LOCKS) | $(BIN)/uv
	$(BIN)/pip download -qq --disable-pip-version-check --no-deps --require-hashes \
		--dest $(@D) $(addprefix -r ,$(JOB_LOCKS))
	touch $@
