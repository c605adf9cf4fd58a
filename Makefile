PYTHON ?= python3
BIN := .venv/bin
PROTOC := .venv-protoc/bin/python -m grpc_tools.protoc -Iedgehaul_core/wire=build/protos
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# The tests start thousands of interpreters, each of which would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE
.DELETE_ON_ERROR:

OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.14
suite = OPENBLAS_NUM_THREADS=1 $(1)/bin/pytest -n 4 --maxschedchunk 1 $(TESTS)
environment = $(BIN)/uv venv -q --clear --python $(2) $(1) && \
	$(BIN)/uv pip install -q --python $(1) --compile-bytecode $(3) --all-extras -r pyproject.toml --group dev -e .

.PHONY: demo test test-oldest test-newest test-rknn test-arm bench chaos fuzz lint private-protos stubs check-stubs check-install pins reference

demo: .venv/ready
	$(BIN)/python examples/demo.py

test: .venv/ready .venv-protoc/ready
	$(call suite,.venv)

# Each library at the lower bound that pyproject.toml states.
test-oldest: build/lower-bounds.txt .venv-protoc/ready
	$(call environment,.venv-oldest,$(OLDEST_PYTHON),--constraint $<)
	$(call suite,.venv-oldest)

test-newest: .venv/ready .venv-protoc/ready
	$(call environment,.venv-newest,$(NEWEST_PYTHON),--upgrade)
	$(call suite,.venv-newest)

# This installs Rockchip's toolkit, and so accepts its licence.
test-rknn: .venv/ready
	$(BIN)/pytest --rknn -m rknn tests/rockchip

test-arm: .venv/ready
	$(BIN)/pytest -s --arm -m arm tests/remote

bench: .venv/ready
	PYTHONPATH=benchmarks $(BIN)/python -m peers $(PARTS)

FAULTS ?= 1000
SEED ?= random
chaos: .venv/ready
	FAULTS=$(FAULTS) SEED=$(SEED) $(BIN)/pytest -s tests/chaos -k faults_in_a_row

fuzz: .venv/ready
	$(BIN)/uv pip install -q --python $(BIN)/python atheris
	$(BIN)/python tests/fuzz/run.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Our own stubs get private package names, so that they can share a process with tritonclient and grpcio-health-checking.
# Only field numbers and call paths travel.
private-protos:
	rm -rf build/protos && mkdir -p build/protos
	for proto in protos/*.proto; do \
		sed -E 's/^package (grpc\.)?(inference|health)(\.v1)?;/package edgehaul.\2.v1;/' $$proto > build/$$proto; done

stubs: .venv-protoc/ready private-protos
	$(PROTOC) --python_out=agent --pyi_out=agent build/protos/*.proto

check-stubs: .venv-protoc/ready private-protos
	rm -rf build/stubs && mkdir -p build/stubs
	$(PROTOC) --python_out=build/stubs --pyi_out=build/stubs build/protos/*.proto
	for stub in build/stubs/edgehaul_core/wire/*; do cmp $$stub agent/$${stub#build/stubs/} || exit 1; done

check-install: build/lower-bounds.txt
	scripts/check-install $(BIN) $<

reference: .venv/ready
	$(BIN)/python scripts/keyword_types.py
	$(BIN)/python scripts/reference.py

pins: .venv/ready
	$(BIN)/uv pip compile -q --no-header --no-annotate --all-extras --group dev pyproject.toml -o requirements-dev.txt

build/lower-bounds.txt: .venv/ready
	mkdir -p build
	$(BIN)/uv pip compile -q --all-extras --resolution lowest-direct --only-binary :all: --python-version 3.11 \
		pyproject.toml > $@

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q $$(grep ^uv== requirements-dev.txt)
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements-dev.txt -e .
	touch $@

# Newer generators write stubs that older boards and tritonclient cannot load.
.venv-protoc/ready:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install -q grpcio-tools==1.62.3 'setuptools<80'
	touch $@
