PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint board

demo: .venv/.demo
	$(BIN)/ensdiv demo

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# What a Jetson has: Python 3.10 and no PyTorch. ONNX Runtime stands in for its TensorRT.
board:
	python3.10 -m venv .venv/board
	.venv/board/bin/pip install --quiet --no-compile -r docker/board.txt onnxruntime onnx-ir

# .venv/.demo and .venv/.test record that the extra of that name is installed.
.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
