PYTHON ?= python3
UV := .tools/bin/uv

.PHONY: run test lint bench install

run: $(UV)
	$(UV) run --locked --no-dev tunarag serve --demo $(ARGS)

install: $(UV)
	$(UV) sync --locked --all-extras --compile-bytecode

test: install
	.venv/bin/pytest -n auto --dist loadfile $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: install
	.venv/bin/python benchmarks/peers.py $(ARGS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv==0.14.0"
