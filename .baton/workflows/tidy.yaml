schemaVersion: v1alpha1
name: tidy
description: Fix and format this repository with ruff on a branch, then test that branch.
inputs: { tests: string } # files or folders for pytest, with spaces between them
timeout: 45m
setup:
  command: make venv wheels
  watch: [pyproject.toml, "requirements/*.txt"]
steps:
  - id: fix
    workspace: new
    command: |
      .venv/bin/ruff check --fix-only --show-fixes .
      .venv/bin/ruff format .

  - id: test
    needs: fix
    workspace: read-only
    # A worktree has none of the programs of .ci/install-tools. Outside CI, their tests skip.
    env: { TESTS: "{{ inputs.tests }}", CI: "false" }
    command: |
      .venv/bin/ruff check .
      .venv/bin/ruff format --check .
      read -ra paths <<< "$TESTS"
      scripts/with-namespaces.sh .venv/bin/pytest -n auto -- "${paths[@]}"
