PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint gpu-check

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/pneumoprep phantom demo/synthetic --images 300 --shortcut border
	$(BIN)/pneumoprep build demo/synthetic demo/study
	$(BIN)/pneumocatalog verify demo/study
	$(BIN)/pneumocatalog audit demo/study
	$(BIN)/pneumocatalog show demo/study -o demo/sheet.png
	$(BIN)/pneumotrain run demo/study demo/runs --recipe probe --devices cpu
	$(BIN)/pneumotrain table demo/runs
	$(BIN)/pneumocatalog report demo/study --runs demo/runs -o demo/report.html

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

gpu-check: install
	$(BIN)/pytest --gpu --verbose --numprocesses auto --maxprocesses 12
	$(BIN)/python benchmarks/train.py --loops timm-compiled ours-experimental

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
