name: cache/restore stand-in
description: See ../../actions.py.
inputs:
  path: { required: true }
  key: { required: true }
  restore-keys: { default: "" }
outputs:
  cache-matched-key: { value: "${{ steps.restore.outputs.cache-matched-key }}" }
runs:
  using: composite
  steps:
    - id: restore
      shell: bash
      env:
        WITH_PATH: ${{ inputs.path }}
        WITH_KEY: ${{ inputs.key }}
        WITH_RESTORE_KEYS: ${{ inputs.restore-keys }}
      run: '"$RIG_PYTHON" -I "$RIG_STANDINS/actions.py" restore-cache'
