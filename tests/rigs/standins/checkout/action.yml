name: checkout stand-in
description: See ../actions.py.
inputs:
  ref: { default: "" }
  path: { default: "." }
  fetch-depth: { default: "1" }
  persist-credentials: { default: "true" }
  token: { default: "${{ github.token }}" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        WITH_REF: ${{ inputs.ref }}
        WITH_PATH: ${{ inputs.path }}
        WITH_FETCH_DEPTH: ${{ inputs.fetch-depth }}
        WITH_PERSIST_CREDENTIALS: ${{ inputs.persist-credentials }}
        WITH_TOKEN: ${{ inputs.token }}
      run: '"$RIG_PYTHON" -IS "$RIG_STANDINS/actions.py" checkout'
