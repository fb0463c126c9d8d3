# A short front for CMake. CMAKE_FLAGS adds settings, such as -DYOKE_CUDA=OFF.
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
VENV ?= .venv
BUILD = MAKEFLAGS= cmake --build
MAKEFLAGS += --no-print-directory

.PHONY: all install test-builds fuzzers fuzz test test-all lint docs bench dist wheel gpu-bundle gpu-check clean

all: build/Makefile
	@$(BUILD) build --parallel $(JOBS) -- --no-print-directory

# Packages are installed only if CMake cannot find what it needs.
build/Makefile:
	@cmake -S . -B build -G "Unix Makefiles" $(CMAKE_FLAGS) 2>/dev/null || \
	  { scripts/install-packages.sh build && rm -f build/CMakeCache.txt && \
	    cmake -S . -B build -G "Unix Makefiles" $(CMAKE_FLAGS); }

install: all
	cmake --install build --prefix "$(PREFIX)"

test-builds: all fuzzers
	cmake -S . -B build/threads -DYOKE_SANITIZE_THREADS=ON -DYOKE_CUDA=OFF $(CMAKE_FLAGS)
	@$(BUILD) build/threads --parallel $(JOBS) --target yoke_command -- --no-print-directory
	cmake -S . -B build/sanitized -DYOKE_TESTS=ON -DYOKE_SANITIZE=ON -DYOKE_CUDA=OFF $(CMAKE_FLAGS)
	@$(BUILD) build/sanitized --parallel $(JOBS) -- --no-print-directory

fuzzers:
	@scripts/install-packages.sh build test
	CC=clang cmake -S . -B build/fuzz -DYOKE_FUZZ=ON -DYOKE_CUDA=OFF
	@$(BUILD) build/fuzz --parallel $(JOBS) --target fuzzers -- --no-print-directory

fuzz: all fuzzers
	@scripts/install-python.sh $(VENV)
	FUZZ_SECONDS=$(or $(FUZZ_SECONDS),600) $(VENV)/bin/pytest -rP -n $(JOBS) tests/python/test_fuzz.py

test:
	@scripts/test.sh

test-all:
	@scripts/test.sh -m ""

lint: test-builds
	@scripts/install-python.sh $(VENV)
	@scripts/lint.sh $(VENV)

docs: all
	build/tools/options_page > docs/options.md

OTHER_BENCHES = scaling ranks corpus
bench: all
	@scripts/install-python.sh $(VENV)
	@scripts/install-packages.sh test
	$(if $(filter $(OTHER_BENCHES),$(ARGS)),,$(VENV)/bin/python bench/compare.py $(ARGS))
	$(foreach name,$(if $(ARGS),$(filter $(OTHER_BENCHES),$(ARGS)),$(OTHER_BENCHES)), \
	  $(VENV)/bin/python bench/$(name).py &&) true

dist: all
	@scripts/install-packages.sh dist
	@scripts/dist.sh

wheel:
	@scripts/install-packages.sh build dist
	@scripts/install-python.sh $(VENV)
	@PYTHON=$(VENV)/bin/python scripts/wheel.sh

# The tarball with the conformance suite added, to carry to a GPU machine.
gpu-bundle: all
	@scripts/install-packages.sh dist test
	cmake -S . -B build -DYOKE_TESTS=ON
	@$(BUILD) build --parallel $(JOBS) --target conformance -- --no-print-directory
	@scripts/dist.sh gpu-bundle conformance

gpu-check: gpu-bundle
	@scripts/install-python.sh $(VENV)
	PYTHON=$(VENV)/bin/python scripts/gpu-check.sh

clean:
	rm -rf build
