# Copy this to .github/workflows/ in your project, and build-wheel to its ci/ folder.
name: Nightly ARM CUDA wheel

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # Where jobserver comes from: a git URL pinned to a commit, or a wheel.
  JOBSERVER_SOURCE: git+https://example.com/jobserver.git@COMMIT
  TORCH_CUDA_ARCH_LIST: "9.0;10.0"
  OUTPUT: nightly
  DEADLINE: 300m
  TIME_LIMIT: 330m # leaves time to save the history and the report

jobs:
  wheel:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 360
    # Any manylinux aarch64 image that has the CUDA toolkit.
    container: pytorch/manylinuxaarch64-builder:cuda13.0
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: recursive

      - name: Choose a Python
        run: echo /opt/python/cp312-cp312/bin >> "$GITHUB_PATH"

      - name: Install jobserver and the build requirements
        run: python -m pip install "$JOBSERVER_SOURCE" build auditwheel -r requirements-build.txt

      # A cache cannot be overwritten, so each night saves a new one and restores the newest.
      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: nightly/history
          key: jobserver-aarch64-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: jobserver-aarch64-

      - name: Build
        run: ci/build-wheel

      # A night that failed or ran out of time has also learned what its files cost.
      - name: Save the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: nightly/history
          key: jobserver-aarch64-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Show the report
        if: always()
        run: python -m jobserver report --markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: nightly/report

      - name: Upload the wheel
        uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: nightly/wheels
          if-no-files-found: error
