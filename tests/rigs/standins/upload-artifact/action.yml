name: upload-artifact stand-in
description: See ../actions.py.
inputs:
  name: { default: "artifact" }
  path: { default: "" }
  if-no-files-found: { default: "warn" }
  include-hidden-files: { default: "false" }
  overwrite: { default: "false" }
  retention-days: { default: "" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        WITH_NAME: ${{ inputs.name }}
        WITH_PATH: ${{ inputs.path }}
        WITH_IF_NO_FILES_FOUND: ${{ inputs.if-no-files-found }}
        WITH_INCLUDE_HIDDEN_FILES: ${{ inputs.include-hidden-files }}
        WITH_OVERWRITE: ${{ inputs.overwrite }}
        WITH_RETENTION_DAYS: ${{ inputs.retention-days }}
      run: '"$RIG_PYTHON" -IS "$RIG_STANDINS/actions.py" upload-artifact'
