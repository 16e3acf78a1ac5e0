# A front for CMake that also installs the Debian packages which each goal needs.
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 300
CORES := $(shell nproc)
CTEST = ctest --output-on-failure --parallel $(CORES) --test-dir
PYTEST = /usr/bin/python3 -m pytest -q
# End-to-end tests mostly wait, so several run on each core.
TEST_WORKERS ?= $(shell echo $$(($(CORES) < 4 ? 3 * $(CORES) : 12)))
# $(call e2e,DIRECTORY,MARKERS)
e2e = export PENSTOCK_BUILD=$(1) && $(PYTEST) -n $(TEST_WORKERS) --dist loadgroup -m "$(2) not alone" \
      && $(PYTEST) -m "$(2) alone"

# $(call build,DIRECTORY,OPTIONS)
build = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(2) $(CMAKE_FLAGS) && cmake --build $(1)

.PHONY: all run install package test test-release test-asan test-tsan fuzz simulate scale bench lint lint-setup clean
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@$(call build,build)

run: all
	@examples/run

install: all
	DESTDIR="$(DESTDIR)" cmake --install build --prefix "$(PREFIX)"
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

package: all
	@scripts/install-packages package
	packaging/make-deb build

test: test-release test-asan test-tsan

test-release:
	@scripts/install-packages build test
	@$(call build,build,-DPENSTOCK_TESTS=ON)
	$(CTEST) build
	$(call e2e,build)

test-asan:
	@scripts/install-packages build test
	@$(call build,build/asan,-DPENSTOCK_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DPENSTOCK_SANITIZE=address$(comma)undefined)
	$(CTEST) build/asan
	$(call e2e,build/asan)

test-tsan:
	@scripts/install-packages build test
	@$(call build,build/tsan,-DPENSTOCK_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DPENSTOCK_SANITIZE=thread)
	$(CTEST) build/tsan
	$(call e2e,build/tsan,threaded and)

fuzz:
	@scripts/install-packages build fuzz
	@export CC=clang && $(call build,build/fuzz,-DPENSTOCK_FUZZ=ON -DCMAKE_BUILD_TYPE=Debug -DPENSTOCK_SANITIZE=address$(comma)undefined)
	tests/fuzz/run build/fuzz $(FUZZ_SECONDS) $(FUZZERS)

scale:
	@scripts/install-packages build test
	@$(call build,build)
	PENSTOCK_BUILD=build $(PYTEST) -s -rs tests/e2e/scale/sizes.py tests/e2e/scale/soak.py

SEEDS ?= 5000
simulate:
	@scripts/install-packages build test
	@$(call build,build,-DPENSTOCK_TESTS=ON)
	build/tests/simulation/test_simulation_fleet 1 $(SEEDS)
	build/tests/simulation/test_simulation_backend 1 $(SEEDS)
	build/tests/simulation/test_simulation_losses 1 $(SEEDS)
	/usr/bin/python3 tests/simulation/plant_faults.py

# make bench [TABLES='NAME...'] [ONLY=PATTERN] [ROUNDS=N] [CSV=FILE]; bench/report.py explains them.
# A run without TABLES and ONLY also writes its figures into the manual; see CONTRIBUTING.md.
bench:
	@scripts/install-packages build bench
	@$(call build,build,-DPENSTOCK_BENCH=ON)
	/usr/bin/python3 bench/run.py $(TABLES)

lint: lint-setup
	scripts/lint

lint-setup:
	@scripts/install-packages build test lint
	@$(call build,build,-DPENSTOCK_TESTS=ON -DPENSTOCK_BENCH=ON)

clean:
	rm -rf build

comma := ,
