PYTHON ?= python3
BIN := .venv/bin
GPU_PYTHON ?= 3.12
GPU_PLATFORMS := $(foreach tag,2014 _2_17 _2_27 _2_28,--platform manylinux$(tag)_x86_64)
# The tests reuse freed memory, where they would otherwise fault each tensor's pages in again.
MALLOC := glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x80000000

# $(call install,environment) is a command. Set UV to the path of uv, which is faster than pip.
install = $(if $(UV),$(UV) pip install --python $(1)/bin/python,$(1)/bin/pip install) --quiet

.PHONY: demo test lint board gpu-wheels

demo: .venv/.demo
	$(BIN)/ensdiv demo

test: .venv/.test .venv/wheels
	OMP_NUM_THREADS=1 GLIBC_TUNABLES=$(MALLOC) \
		$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# What a Jetson has: Python 3.10 and no PyTorch. ONNX Runtime stands in for its TensorRT.
board:
	python3.10 -m venv .venv/board
	$(call install,.venv/board) --no-compile -r docker/board.txt onnxruntime

# $(call wheels,pip,folder,pip's options)
define wheels
	rm -rf $(2) $(2).part
	$(1) download --quiet --only-binary=:all: $(3) --dest $(2).part pydantic
	$(1) download --quiet --only-binary=:all: $(3) --dest $(2).part --no-deps -r bench/gpu/wheels.txt
	mv $(2).part $(2)
endef

# What bench/gpu_check.py needs on an x86-64 host that has PyTorch and no network.
gpu-wheels:
	$(call wheels,$(PYTHON) -m pip,.wheels,--python-version $(GPU_PYTHON) $(GPU_PLATFORMS))

# The same for this Python, with which a test rehearses that script.
.venv/wheels: bench/gpu/wheels.txt | .venv/.test
	$(call wheels,$(BIN)/pip,$@)

# .venv/.demo and .venv/.test record that the extra of that name is installed.
# Installing compiles the C++, so it is repeated when that changes.
.venv/.%: pyproject.toml $(shell find ensdiv -name '*.cu' -o -name '*.cpp' -o -name '*.h')
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(call install,.venv) --editable '.[$*]'
	touch $@
