# Every target but gpu-check sets up what it needs in .venv. docs/development.md describes them.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
ifdef DATA
export CUSVM_DATA := $(abspath $(DATA))
endif

NATIVE := $(shell find csrc cmake -type f) CMakeLists.txt
FORMATTED := $(shell find csrc tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' -o -name '*.h')

.PHONY: demo test test-slow test-full sanitize lint format packages wheel platforms bench data model types-model gpu-check emulator clean

demo: .venv/package
	$(BIN)/python -m benchmarks.demo

# The workers already occupy the cores, so idle BLAS threads would only spin.
test: emulator
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-slow: emulator
	$(BIN)/pytest -m slow $(ARGS)

test-full: emulator
	CUSVM_FULL=1 $(BIN)/pytest tests/svm/test_workloads.py $(ARGS)

sanitize: emulator
	cmake --build build/native --target exercise_thread exercise_address
	$(BIN)/pytest -n auto --maxprocesses 4 -m sanitizer

packages: .venv/extra-test
	$(BIN)/pytest -m packaging

.PHONY: ecosystem test-lowest local-wheel
local-wheel: .venv/tools
	rm -rf build/local-wheel
	$(BIN)/pip wheel -q --no-deps --no-build-isolation --config-settings build-dir=build/package \
		--wheel-dir build/local-wheel .
	$(BIN)/pip install -q uv

# Third-party tools, in an environment of their own.
ecosystem: local-wheel
	$(BIN)/uv venv -q --clear --python $(BIN)/python build/ecosystem
	$(BIN)/uv pip install -q --python build/ecosystem "$$(ls build/local-wheel/*.whl)[ecosystem]"
	MLFLOW_DISABLE_TELEMETRY=true PYRIGHT_PYTHON_IGNORE_WARNINGS=1 \
		build/ecosystem/bin/pytest -m ecosystem tests/ecosystem tests/test_docs.py $(ARGS)

# The portable tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: local-wheel
	$(BIN)/uv venv -q --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install -q --python build/lowest --resolution lowest-direct -r pyproject.toml --extra dask --extra plot
	$(BIN)/uv pip install -q --python build/lowest build/local-wheel/*.whl hypothesis pytest
	CUSVM_TEST_DEVICES=cpu build/lowest/bin/pytest @tests/platforms/portable.txt \
		tests/svm/test_dask.py tests/tuning tests/vehicles $(ARGS)

# conda-forge's GCC links against glibc 2.28. Its C++ library is newer than most systems', so it goes inside.
wheel: build/manylinux | .venv/tools
	$(BIN)/pip install -q auditwheel patchelf
	rm -rf build/wheel
	compiler=$$(echo $(CURDIR)/build/manylinux/bin/*-g++); CXX=$$compiler CUDAHOSTCXX=$$compiler \
		CUSVM_CUDA=$(or $(CUSVM_CUDA),FETCH) LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL" \
		$(BIN)/pip --python "$$(command -v $(PYTHON))" wheel --no-deps --wheel-dir build/wheel $(ARGS) .
	$(BIN)/auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist build/wheel/*.whl

build/manylinux:
	micromamba create -qy -c conda-forge -p $(CURDIR)/$@ gxx_impl_linux-64=14 sysroot_linux-64=2.28

platforms: .venv/extra-platforms wheel
	$(BIN)/pytest -m platforms tests/platforms $(ARGS)

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/ty check --python $(BIN)/python
	PYTHONPATH=python $(BIN)/lint-imports --no-cache

format: .venv/extra-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(FORMATTED)

# Some machines set these variables to hold OpenBLAS to an old kernel, which would slow NumPy and SciPy.
bench: .venv/extra-bench emulator
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest benchmarks -q --benchmark-quiet $(if $(QUICK),--quick) $(ARGS)

data: .venv/package
	$(BIN)/pip install -q onnxruntime 'rdata>=1' 'tokenizers>=1'
	$(BIN)/python -m benchmarks.download $(ARGS)

# Debian's fonts-noto-cjk, fonts-wqy-microhei, fonts-wqy-zenhei, fonts-opendin, fonts-roboto-unhinted
FONTS := $(addprefix /usr/share/fonts/,opentype/noto/NotoSansCJK-Regular.ttc \
	truetype/wqy/wqy-microhei.ttc truetype/wqy/wqy-zenhei.ttc truetype/opendin/OSP-DIN.ttf \
	truetype/roboto/unhinted/RobotoCondensed-Regular.ttf truetype/roboto/unhinted/RobotoCondensed-Medium.ttf)
PLATES := $(or $(DATA),../shared/data)/plates

model: .venv/package $(FONTS)
	$(BIN)/cusvm-plates train --from-scratch --out python/cusvm_plates/plates/data/default.plates \
		$(addprefix $(PLATES)/,scenes/train crops/train patches/not_plate) \
		--characters $(PLATES)/chars.npz $(addprefix --font ,$(FONTS)) $(ARGS)

types-model: .venv/package
	$(BIN)/python -m benchmarks.vehicles

# Uses no network: only the machine's own Python packages.
gpu-check:
	PATH="$(subst $(CURDIR)/$(BIN):,,$(PATH))" $(PYTHON) -m benchmarks.gpu_check --device $(or $(DEVICE),cuda) \
		$(addprefix --report ,$(REPORT)) $(addprefix --package ,$(PACKAGE)) $(ARGS)

emulator: .venv/extra-test
	cmake -S . -B build/native -G Ninja -DCUSVM_TESTS=ON -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python \
		-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)" --log-level WARNING
	cmake --build build/native --target _cuda

clean:
	rm -rf .venv build reports

.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q scikit-build-core pybind11 cmake ninja
	touch $@

INSTALL := $(BIN)/pip install -q --no-build-isolation --config-settings build-dir=build/package -e

.venv/package: pyproject.toml $(NATIVE) | .venv/tools
	@echo "Building cusvm_plates. The first build takes a few minutes."
	$(INSTALL) .
	touch $@

.venv/extra-%: .venv/package
	$(INSTALL) ".[$*]"
	touch $@
