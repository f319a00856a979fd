name: cache/save stand-in
description: See ../../actions.py.
inputs:
  path: { required: true }
  key: { required: true }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        WITH_PATH: ${{ inputs.path }}
        WITH_KEY: ${{ inputs.key }}
      run: '"$RIG_PYTHON" -I "$RIG_STANDINS/actions.py" save-cache'
