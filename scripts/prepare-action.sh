#!/usr/bin/env bash
# Installs Baton, and chooses the folders and the artifact name for this use of the Action.
set -euo pipefail

started=$(date +%s)
environment=$(python3 -I "$(dirname "$0")/install.py")
folder=$(mktemp -d "$RUNNER_TEMP/baton.XXXXXX")
# The jobs of a matrix share their name, and one job may use the Action twice.
unique=$(od -An -N6 -tx1 /dev/urandom | tr -d ' \n')
mkdir -p "$folder"/from/{first,again,none}

cat >>"$GITHUB_OUTPUT" <<END
started=$started
environment=$environment
from=$folder/from
state=$folder/state
artifact=baton-$GITHUB_JOB-$GITHUB_RUN_ATTEMPT-$unique
END
