PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
DEMO_DB := log_files/demo.db
QUICK := tests/settings/test_files.py tests/settings/test_sources.py tests/text tests/log tests/compare/test_sequences.py \
	tests/compare/logs/test_volatile_text.py tests/store/test_fields.py tests/store/test_formats.py tests/store/test_merging.py \
	tests/probes/test_calls.py tests/pipeline/test_compile.py tests/pipeline/test_stages.py tests/diagnosis/test_operators.py \
	tests/diagnosis/test_importers.py tests/render/test_view.py tests/query tests/exchange/test_export.py tests/cli/test_habits.py

# The other TVMs that `make versions` tests, with what each environment has before tracer is installed in it.
ENVIRONMENTS := tvm-0.25 tvm-0.26 tvm-plain tilelang
PACKAGES_tvm-0.25 := "apache-tvm[rpc]==0.25.0.post1" apache-tvm-ffi==0.1.12
PACKAGES_tvm-0.26 := "apache-tvm[rpc]==0.26.0" apache-tvm-ffi==0.1.14.post1
PACKAGES_tvm-plain := "apache-tvm[rpc]<0.28"
PACKAGES_tilelang := torch==2.13.0 tilelang==0.1.16
PRINT_SITE := import site; print(site.getsitepackages()[0])
ON_EVERY_TVM := tests/probes tests/query tests/pipeline/interpreter tests/pipeline/test_backends.py tests/pipeline/test_compile.py \
	tests/adapter/test_ways_to_call.py tests/adapter/test_versions.py tests/diagnosis/test_wrong_results.py \
	tests/diagnosis/test_failures.py tests/diagnosis/test_nothing_wrong.py tests/diagnosis/test_reproducers.py

.PHONY: demo test quick versions oldest lint docs bench

demo: .venv/.runtime
	$(BIN)/tracer run --db $(DEMO_DB) examples/low_rank_layer.py
	$(BIN)/tracer run --db $(DEMO_DB) examples/low_rank_layer.py --expand
	@# The status 1 says that the runs differ, as these two do.
	$(BIN)/tracer diff --db $(DEMO_DB); test $$? -eq 1

test: .venv/.test
	$(BIN)/pytest -n auto --maxprocesses 8 -q

# Quick tests from most folders.
quick: .venv/.test
	$(BIN)/pytest -n auto --maxprocesses 8 -q $(QUICK)

# The tests of recording, routine logs and blame on each other TVM, and those that compare two versions.
versions: .venv/.test $(ENVIRONMENTS:%=build/%/.ready)
	$(BIN)/pytest -n auto --maxprocesses 8 -q tests/versions
	build/tilelang/bin/pytest -n auto --maxprocesses 8 -q tests/tilelang_programs
	for name in $(filter tvm-%,$(ENVIRONMENTS)); do build/$$name/bin/pytest -n auto --maxprocesses 8 -q $(ON_EVERY_TVM) || exit; done

build/%/.ready: pyproject.toml
	$(PYTHON) -m venv --clear build/$*
	build/$*/bin/pip install --quiet $(PACKAGES_$*)
	build/$*/bin/pip freeze | grep -E '^(apache-tvm|tilelang)' > build/$*/tvm.txt
	build/$*/bin/pip install --quiet --editable ".[onnx]" pytest pytest-xdist
	@# Installing tracer must leave the environment's TVM as it was.
	build/$*/bin/pip freeze | grep -E '^(apache-tvm|tilelang)' | diff build/$*/tvm.txt -
	@# PyTorch is large, so these take it from .venv, whose packages come last.
	$(if $(filter tvm-%,$*),$(BIN)/python -c "$(PRINT_SITE)" > $$(build/$*/bin/python -c "$(PRINT_SITE)")/rest.pth)
	touch $@

# All tests, with the oldest version of each dependency that pyproject.toml allows.
oldest:
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install --quiet uv
	build/oldest/bin/uv pip compile --quiet --resolution lowest-direct --extra onnx --extra parquet pyproject.toml > build/oldest/versions.txt
	build/oldest/bin/pip install --quiet --constraint build/oldest/versions.txt --editable ".[test]"
	build/oldest/bin/pytest -n auto --maxprocesses 8 -q

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deno lint
	$(BIN)/deno fmt --check

# Rewrites the generated tables at the end of the settings page.
docs: .venv/.runtime
	$(BIN)/python -c "import pathlib; from tracer.settings import reference; \
		page = pathlib.Path('docs/settings.md'); \
		page.write_text(page.read_text().partition('## Every setting')[0] + reference.markdown())"

# In an environment of its own, with tracer installed as users have it.
bench:
	$(PYTHON) -m venv build/bench
	rm -rf build/lib
	build/bench/bin/pip install --quiet ".[bench]"
	cd benchmarks && for name in $(or $(ONLY),overhead recording logs routines pipeline diff slowdowns reports snapshots soak viewer blame scale); do ../build/bench/bin/python $$name.py || exit; done

.venv/bin/python:
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'tracer needs Python 3.11 or later')"
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | .venv/bin/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | .venv/bin/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
