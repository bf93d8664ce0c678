name: jobserver
description: Run a build inside the runner's CPUs and memory, and remember what each compile cost.

inputs:
  run:
    description: The build's commands, as for a `run` step with `shell` set to bash.
    required: true
  working-directory:
    description: Where to run them.
    default: .
  time-limit:
    description: Stop the build after this long, such as 330m. Keep it below the job's timeout.
    default: ""
  deadline:
    description: Warn once if the build will take longer than this.
    default: ""
  report:
    description: A folder for the reports, if a later step needs them.
    default: ""
  cache:
    description: >-
      A name for this build's cache of objects, so that a rerun resumes. The shards and the last
      job give the same name. It needs ccache on PATH.
    default: ""
  shard:
    description: K/N, to compile only that share. A later job with no shard links. It needs `cache`.
    default: ""
  history-key:
    description: Tells apart the histories of one job, such as those of a matrix.
    default: ""
  python:
    description: The Python, 3.10 or newer, that runs jobserver. The build need not use it.
    default: python3

# Inputs reach the shell only as variables, so that no input is ever read as part of our script.
# Paths come from variables too: in a container job, the contexts hold the host's paths.
runs:
  using: composite
  steps:
    - name: Install jobserver
      id: install
      shell: bash
      env:
        ACTION_PYTHON: ${{ inputs.python }}
        ACTION_HISTORY_KEY: ${{ inputs.history-key }}
        ACTION_REPORT: ${{ inputs.report }}
        ACTION_CACHE: ${{ inputs.cache }}
        ACTION_SHARD: ${{ inputs.shard }}
      run: exec bash "$GITHUB_ACTION_PATH/install"

    # A cache cannot be overwritten, so each run saves a new one and restores the newest.
    - name: Restore the history and the objects
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.install.outputs.kept }}
        key: ${{ steps.install.outputs.key }}
        restore-keys: ${{ steps.install.outputs.key-prefix }}

    # The last job gets every shard's, and a shard its own from an earlier attempt.
    - name: Download the shards' objects
      if: steps.install.outputs.cache == 'true'
      continue-on-error: true # what is missing is compiled again
      uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
      with:
        pattern: ${{ steps.install.outputs.artifacts }}
        path: ${{ steps.install.outputs.step }}/received
        merge-multiple: true

    - name: Build
      id: build
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ACTION_RUN: ${{ inputs.run }}
        ACTION_TIME_LIMIT: ${{ inputs.time-limit }}
        ACTION_DEADLINE: ${{ inputs.deadline }}
        ACTION_STATE: ${{ steps.install.outputs.step }}/state
      run: exec bash "$GITHUB_ACTION_PATH/run"

    - name: End the build
      if: always() && steps.install.outcome == 'success'
      shell: bash
      env:
        ACTION_STATE: ${{ steps.install.outputs.step }}/state
      run: exec bash "$GITHUB_ACTION_PATH/stop"

    - name: Publish the summary
      if: always() && steps.install.outcome == 'success'
      shell: bash
      env:
        ACTION_STATE: ${{ steps.install.outputs.step }}/state
        ACTION_OUTCOME: ${{ steps.build.outcome }}
      run: exec bash "$GITHUB_ACTION_PATH/summary"

    - name: Choose the objects to keep
      if: always() && steps.install.outputs.cache == 'true'
      shell: bash
      env:
        ACTION_STATE: ${{ steps.install.outputs.step }}/state
        ACTION_OUTCOME: ${{ steps.build.outcome }}
      run: exec bash "$GITHUB_ACTION_PATH/pack"

    # A build that failed or ran out of time has also finished files, and learned their costs.
    # A shard saves no cache: the others must restore the same history, to make the same split.
    - name: Save the history and the objects
      if: always() && steps.install.outputs.shard == 'false' && steps.build.outcome != 'skipped'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.install.outputs.kept }}
        key: ${{ steps.install.outputs.key }}

    - name: Upload this shard's objects
      if: always() && steps.install.outputs.shard == 'true'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: ${{ steps.install.outputs.artifacts }}
        path: ${{ steps.install.outputs.step }}/sent
        overwrite: true
        compression-level: 0 # ccache has compressed them
        retention-days: 3
