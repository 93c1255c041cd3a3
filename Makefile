# Each target does its own set-up, in .venv. Pass options as in `make demo ARGS="--out run"`.
PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py CMakeLists.txt package.xml ferro_learn_ros/nodes/table.py \
	action msg $(wildcard action/* msg/* cmake/*)
# ARGS may select tests from only one of the two runs, and pytest ends an empty run with 5.
MAY_BE_NONE = $(if $(ARGS),|| [ $$? = 5 ])

# .venv has a ROS of its own, from PyPI, which must not meet one that the shell has sourced.
unexport _ROS_WHEELS_BOOTSTRAP_COMPLETE
ifdef ROS_DISTRO
unexport AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH RMW_IMPLEMENTATION ROS_DISTRO
endif

.PHONY: demo setup test lint
.NOTPARALLEL:

demo: .venv/demo.stamp
	@$(BIN)/ferro-learn demo $(ARGS)

setup: .venv/all.stamp

test: lint
	$(BIN)/pytest -m "not dds" --numprocesses 2 --dist loadfile $(ARGS) $(MAY_BE_NONE)
	$(BIN)/pytest -m dds $(ARGS) $(MAY_BE_NONE)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: EXTRAS = ros,sim
.venv/all.stamp: EXTRAS = all,dev
.venv/demo.stamp .venv/all.stamp: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Installing into .venv and building the ROS messages. This takes a few minutes, once."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	@touch $@ .venv/demo.stamp
