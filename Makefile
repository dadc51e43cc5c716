# Each target does its own set-up. Python 3.11 or later is all that must be there first.
PYTHON ?= python3
ROWS ?=
FAULTS ?= 100
SEEDS ?= 1000
FUZZ_SECONDS ?= 60
BIN := .venv/bin
ROOTS := kafkalite zk spark_connector
PIP_INSTALL := $(BIN)/uv pip install --quiet --python .venv --compile-bytecode
PYTEST := scripts/with-java --maven $(BIN)/pytest -n 3 --dist loadfile --durations=15
COMPILED := $(wildcard setup.py) $(shell find $(ROOTS) -name '*.pxd'; \
	grep -rlE '^(import|from) cython' --include='*.py' $(ROOTS))

.PHONY: demo lint check test test-interop test-long test-install test-wheel test-lowest test-newest chaos simulate load fuzz bench protos settings clean setup

demo: setup
	scripts/with-java $(BIN)/kafkalite demo

lint: setup .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(BIN)/pytest -q -n 2 -m quick

test: lint
	$(PYTEST) -m 'not long' --ignore=tests/system/interop

# The first test to need a client downloads and builds it under build/, hence the longer timeout.
test-interop: setup .venv/dev.stamp
	$(PYTEST) -m 'not long' --timeout=600 $(ARGS) tests/system/interop

test-long: setup .venv/dev.stamp
	$(PYTEST) -m long --timeout=600 $(ARGS)

# Each of these builds a wheel, and tests it in an environment of its own. See scripts/test-install.
test-install: test-wheel
	PYTHON=$(PYTHON) scripts/with-java scripts/test-install git

test-wheel: | $(BIN)/uv
	PYTHON=$(PYTHON) scripts/with-java scripts/test-install plain

test-lowest test-newest: | $(BIN)/uv
	PYTHON=$(PYTHON) scripts/with-java scripts/test-install $(@:test-%=%) $(ARGS)

chaos: setup .venv/dev.stamp
	scripts/with-java $(BIN)/python -m tests.system.chaos --faults $(FAULTS) $(ARGS)

simulate: setup .venv/dev.stamp
	$(BIN)/python -m tests.system.sim --seeds $(SEEDS) $(ARGS)

load: setup .venv/dev.stamp
	scripts/with-java $(BIN)/python -m tests.system.load $(ARGS)

fuzz: setup .venv/dev.stamp
	$(PIP_INSTALL) atheris
	scripts/fuzz $(FUZZ_SECONDS)

bench: setup .venv/dev.stamp
	scripts/with-java --maven $(BIN)/python -m benchmarks $(ROWS)

protos: .venv/dev.stamp
	$(BIN)/python -m grpc_tools.protoc -I protos --descriptor_set_out=kafkalite/wire/grpc/descriptors.binpb \
		$(sort $(wildcard protos/kafkalite/v1/*.proto))
	$(BIN)/python -m grpc_tools.protoc -I protos -I kafkalite/gateway/protos --include_source_info \
		--descriptor_set_out=kafkalite/gateway/descriptors.binpb \
		$(sort $(wildcard protos/kafkalite_api/v1/*.proto)) $(sort $(wildcard kafkalite/gateway/protos/grpc/*/v1/*.proto))

settings: setup
	$(BIN)/python -m tests.cli.settings_page

clean:
	rm -rf .venv build dist zk/kafkalite_zk/lib .hypothesis .*_cache
	find . -name .git -prune -o \( -name __pycache__ -o -name '*.egg-info' \) -prune -exec rm -rf {} +
	find $(ROOTS) \( -name '*.so' -o -name '*.c' \) -delete

# Under PYTHONDONTWRITEBYTECODE every broker would otherwise compile every module at every start.
setup: .venv/project.stamp
	@$(BIN)/python -m compileall -q $(ROOTS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

# An editable install builds the compiled modules in place, or with no C compiler runs them on Cython.
# Spark looks for pyspark_* packages with
# pkgutil, which cannot see through the install's import hook, so the roots also go on sys.path.
.venv/project.stamp: pyproject.toml $(COMPILED) | $(BIN)/uv
	$(PIP_INSTALL) --reinstall-package kafkalite --editable '.[spark]' Cython
	printf '%s\n' "$(CURDIR)" "$(CURDIR)/zk" "$(CURDIR)/spark_connector" \
		> "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/kafkalite-dev.pth"
	@touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/uv
	$(PIP_INSTALL) --group dev
	@touch $@
