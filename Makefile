PYTHON ?= python3
# cpu or gpu: which onnxruntime to install.
RUNTIME ?= cpu
BIN := .venv/bin
PROTOC := .venv/protoc/bin/python -m grpc_tools.protoc -I protos protos/netkiln/v1/*.proto

.PHONY: setup demo test lint check protos docs gpu-checks

setup: .venv/installed-$(RUNTIME)

.venv/installed-$(RUNTIME): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[service,workers,$(RUNTIME),dev]'
	touch $@

demo: setup
	$(BIN)/netkiln demo

test: setup
	$(BIN)/pytest -n 2 --dist loadfile

lint: setup .venv/protoc
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf .venv/stubs && mkdir .venv/stubs
	$(PROTOC) --python_out=.venv/stubs --pyi_out=.venv/stubs --grpc_python_out=.venv/stubs
	diff -r -x __init__.py -x __pycache__ .venv/stubs/netkiln/v1 netkiln/v1 || (echo 'Stale stubs: run make protos.'; false)

check: test lint

docs: setup
	$(BIN)/python docs/reference.py

protos: .venv/protoc
	$(PROTOC) --python_out=. --pyi_out=. --grpc_python_out=.

# Stubs refuse a protobuf or grpcio older than their generator, so an old generator keeps the SDK's floors low.
# It needs an old protobuf itself, and therefore its own environment.
.venv/protoc:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet grpcio-tools==1.71.2 || (rm -rf $@; false)

# Every check and benchmark that needs a GPU. DATA is laid out as docs/benchmarks.md says.
gpu-checks: setup
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.quality $(DATA) mnist-accurate fashion-mnist cifar10 shakespeare tatoeba

# The secrets for docker-compose.yml.
.env:
	umask 077 && for name in POSTGRES_PASSWORD REDIS_PASSWORD NETKILN_API_KEY; do echo "$$name=$$(openssl rand -hex 24)"; done > $@
