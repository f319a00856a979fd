name: setup-python stand-in
description: Keeps the Python that is on PATH.
inputs:
  python-version: { default: "" }
runs:
  using: composite
  steps:
    - shell: bash
      run: python3 --version
