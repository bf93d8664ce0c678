# Copy this to .github/workflows/ in your project, and build-wheel to its ci/ folder.
name: Nightly ARM CUDA wheel

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Another run could save a history between two shards' starts, and their splits would differ.
concurrency: ${{ github.workflow }}

env:
  TORCH_CUDA_ARCH_LIST: "9.0;10.0"
  TORCH_NO_COMPILER_WRAPPER: "1" # torch would call ccache itself, with a folder that is not kept
  OUTPUT: dist

jobs:
  compile:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4] # one for each runner; `jobserver report --deadline` says how many
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 360
    # Any manylinux aarch64 image that has the CUDA toolkit.
    container: &image pytorch/manylinuxaarch64-builder:cuda13.0
    steps:
      - &checkout
        uses: actions/checkout@fbc6f3992d24b796d5a048ff273f7fcc4a7b6c09 # v5.1.0
        with:
          submodules: recursive

      - &python
        name: Choose a Python
        run: echo /opt/python/cp312-cp312/bin >> "$GITHUB_PATH"

      - &requirements
        name: Install the build requirements
        run: python -m pip install build auditwheel cmake ninja -r requirements-build.txt

      # Leave this out if your image has ccache 4.7 or newer.
      - &ccache
        name: Install ccache
        env:
          COMMIT: c6f36725ddaa247678ff130cf4349055962ac072 # v4.13.6
        run: |
          git init --quiet "$RUNNER_TEMP/ccache"
          cd "$RUNNER_TEMP/ccache"
          git fetch --quiet --depth 1 https://github.com/ccache/ccache "$COMMIT"
          git checkout --quiet FETCH_HEAD
          cmake -G Ninja -B build -D CMAKE_BUILD_TYPE=Release -D ENABLE_TESTING=OFF \
            -D ENABLE_DOCUMENTATION=OFF -D REDIS_STORAGE_BACKEND=OFF
          cmake --build build --target install

      - name: Compile this shard's files
        uses: OWNER/jobserver/tools/action@COMMIT # your copy of jobserver, pinned to a commit
        with:
          run: ci/build-wheel
          cache: wheel
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          time-limit: 330m # leaves time to save the objects and the report
          report: dist/report

      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: report-shard-${{ matrix.shard }}
          path: dist/report
          overwrite: true

  wheel:
    needs: compile
    if: ${{ !cancelled() }} # what a shard missed is compiled here
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 360
    container: *image
    steps:
      - *checkout
      - *python
      - *requirements
      - *ccache

      - name: Link and repair the wheel
        uses: OWNER/jobserver/tools/action@COMMIT
        with:
          run: ci/build-wheel
          cache: wheel
          deadline: 300m
          time-limit: 330m
          report: dist/report

      - name: Upload the report, and a wheel that auditwheel refused
        if: always()
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: report
          path: |
            dist/report
            dist/unrepaired
          overwrite: true

      - name: Upload the wheel
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: wheel
          path: dist/wheels
          if-no-files-found: error
          overwrite: true
