# Each target does its own set-up, in .venv. Pass options as in `make demo ARGS="--out run"`.
PYTHON ?= python3
BIN := .venv/bin
IDLE := nice -n 19 $(BIN)
BUILD_INPUTS := pyproject.toml setup.py CMakeLists.txt package.xml ferro_learn_ros/nodes/bringup/node_table.py \
	action msg $(wildcard action/* msg/* cmake/*)
# ARGS may select tests from only one of the two runs, and pytest ends an empty run with 5.
MAY_BE_NONE = $(if $(ARGS),|| [ $$? = 5 ])

# .venv has a ROS of its own, from PyPI, which must not meet one that the shell has sourced.
unexport _ROS_WHEELS_BOOTSTRAP_COMPLETE
ifdef ROS_DISTRO
unexport AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH RMW_IMPLEMENTATION ROS_DISTRO
endif

# Byte-compiling every installed file takes a minute. These are seldom or never imported, so they
# are left to their first import, which must then be allowed to keep its work.
SELDOM_IMPORTED := /(tests?|torch|torchgen|sympy|mpmath|networkx|sqlalchemy|OpenGL|mypyc?|transformers)/
unexport PYTHONDONTWRITEBYTECODE
export PIP_COMPILE := false

.PHONY: demo setup test test-offline test-nodes lint docs bench

demo: .venv/demo.stamp
	@$(BIN)/ferro-learn demo $(ARGS)

setup: .venv/all.stamp

# The real nodes run against the wall clock, and leave much of it idle. The rest takes only that.
test: setup
	@$(MAKE) --no-print-directory --jobs 3 lint test-offline test-nodes

test-offline: setup
	$(IDLE)/pytest -m "not dds" -n 2 --dist loadfile --no-loadscope-reorder $(ARGS) $(MAY_BE_NONE)

test-nodes: setup
	$(BIN)/pytest -m dds --quiet $(ARGS) $(MAY_BE_NONE)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(IDLE)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python tools/pages.py

bench: setup
	$(BIN)/python -m bench.page $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --upgrade pip

# compileall reports failure for templates that only look like Python.
.venv/demo.stamp: EXTRAS = ros,sim
.venv/all.stamp: EXTRAS = all,dev
.venv/demo.stamp .venv/all.stamp: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Installing into .venv and building the ROS messages. This takes a few minutes, once."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	@$(BIN)/python -m compileall -qq -j 0 -x '$(SELDOM_IMPORTED)' .venv/lib ferro_learn_ros || true
	@touch $@ .venv/demo.stamp
