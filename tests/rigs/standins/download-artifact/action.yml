name: download-artifact stand-in
description: See ../actions.py.
inputs:
  name: { default: "" }
  pattern: { default: "" }
  path: { default: "." }
  merge-multiple: { default: "false" }
  github-token: { default: "" }
  run-id: { default: "" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        WITH_NAME: ${{ inputs.name }}
        WITH_PATTERN: ${{ inputs.pattern }}
        WITH_PATH: ${{ inputs.path }}
        WITH_MERGE_MULTIPLE: ${{ inputs.merge-multiple }}
        WITH_GITHUB_TOKEN: ${{ inputs.github-token }}
        WITH_RUN_ID: ${{ inputs.run-id }}
      run: '"$RIG_PYTHON" -IS "$RIG_STANDINS/actions.py" download-artifact'
