name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  checks:
    name: Lint and all tests
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # PyPI's torch brings CUDA
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  pip:
    name: The demo, from a ${{ matrix.source }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        source: [wheel, git URL]
    steps:
      - uses: actions/checkout@v4
        with:
          path: source
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m venv venv
      - if: matrix.source == 'wheel'
        run: |
          venv/bin/pip wheel --no-deps --wheel-dir dist ./source
          venv/bin/pip install "$(echo dist/*.whl)[ros,sim]"
      - if: matrix.source == 'git URL'
        run: |
          git -C source switch --create under-test
          venv/bin/pip install "ferro_learn_ros[ros,sim] @ git+file://localhost$PWD/source@under-test"
      - run: rm -rf source
      - run: venv/bin/ferro-learn demo --out demo
      - if: matrix.source == 'wheel'
        uses: actions/upload-artifact@v4
        with:
          name: demo
          path: demo

  plain:
    name: Replay, with no extra, ROS or compiler
    needs: pip
    runs-on: ubuntu-24.04
    container: python:3.10-slim
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          path: source
      - uses: actions/download-artifact@v4
        with:
          name: demo
          path: demo
      - run: pip install ./source && rm -rf source
      - run: ferro-learn replay demo/bag --robot demo/robot.yaml --out report

  colcon:
    name: colcon and ros2 launch on ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    container: ros:${{ matrix.distro }}-ros-base
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, kilted]
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/ferro_learn_ros
      - name: Install the dependencies, as docs/install.md says
        run: |
          apt-get update
          apt-get install --yes python3-pip python3-venv
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src --default-yes --skip-keys \
            "casadi-pip python3-mujoco-pip python3-onnxruntime-pip python3-rosbags-pip"
          numpy=$(python3 -c 'import numpy; print(numpy.__version__)')
          python3 -m venv --system-site-packages .venv
          touch .venv/COLCON_IGNORE
          .venv/bin/pip install "numpy==$numpy" mujoco -r src/ferro_learn_ros/requirements-ros.txt
      - name: Build
        run: |
          # shellcheck source=/dev/null
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          source .venv/bin/activate
          colcon build
      - name: Test the runtime, the nodes and the launch files
        run: |
          source install/setup.bash
          source .venv/bin/activate
          # Without these, the tests of the nodes would skip instead of fail.
          python3 -c 'import mujoco, rclpy, ros2launch, ferro_learn_ros.msg'
          colcon test --event-handlers console_direct+ --return-code-on-test-failure
          colcon test-result --all
