name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5

      - name: Install the compilers and build tools
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends python3-venv python3-dev g++ make \
            bmake cmake ninja-build mold clang ccache distcc musl-tools fakeroot strace tmux \
            valgrind autoconf

      - name: Install nvcc
        run: |
          python3 -m venv "$RUNNER_TEMP/nvcc"
          "$RUNNER_TEMP/nvcc/bin/pip" install nvidia-{cuda-nvcc,nvvm,cuda-crt,cuda-runtime,cuda-cccl}'==13.0.*'
          sudo cp -r "$RUNNER_TEMP"/nvcc/lib/python3*/site-packages/nvidia/cu13 /usr/local/cuda
          sudo ln -s lib /usr/local/cuda/lib64

      # The tests make cgroups beneath their own, and on v2 only the root may have both processes
      # and limited children. sudo drops CI=true, so a test that lacks a tool is skipped.
      - name: Run the tests
        run: |
          sudo bash -e <<'SCRIPT'
          echo "+cpu +memory +pids" > /sys/fs/cgroup/cgroup.subtree_control
          echo $$ > /sys/fs/cgroup/cgroup.procs
          export PATH=$PATH:/usr/local/cuda/bin
          status=0
          tools/test --all </dev/null || status=$?
          tools/test -m slow tests/portability/test_cgroup_v2.py </dev/null || status=$?
          exit "$status"
          SCRIPT

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5

      - name: Build the sdist and both wheels
        run: |
          sudo apt-get update
          sudo apt-get install --yes gcc-aarch64-linux-gnu
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install build auditwheel patchelf
          PATH=$RUNNER_TEMP/venv/bin:$PATH tools/build-wheels dist

      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  try-wheel:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5

      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist

      - name: Build the example with the wheel's gate
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*_"$(uname -m)".whl
          "$RUNNER_TEMP/venv/bin/jobserver" --memory 1G make -j -C tools/example 2> log || status=$?
          cat log
          if grep -q 'without the gate' log; then exit 1; fi
          exit "${status:-0}"
