PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint resolve

demo: $(INSTALLED)
	$(BIN)/python -m raykiln.demo_scene raykiln-demo/orrery
	$(BIN)/raykiln build raykiln-demo/orrery --out raykiln-demo --quality draft --view

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

# The pins must also fit the PyTorch that a Linux user gets, which requires one exact Triton.
# This reads package metadata only, and is not misled by a CPU build that is installed here.
resolve: $(INSTALLED)
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --constraint constraints.txt \
		--python $(BIN)/python --python-platform x86_64-manylinux_2_28 >/dev/null

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
