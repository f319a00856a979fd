#!/bin/sh
# Execs `baton ci`, which reads its options from BATON_INPUT_*. Run the installed copy of this file.
set -eu

# Without the input, the job's own BATON_STATE_KEY is used.
if [ "${BATON_INPUT_STATE_KEY:-none}" != none ]; then
  export BATON_STATE_KEY="$BATON_INPUT_STATE_KEY"
fi
unset BATON_INPUT_STATE_KEY BATON_ENVIRONMENT

checkout=${BATON_INPUT_WORKING_DIRECTORY:-.}
if ! CDPATH='' cd -- "$checkout" 2>/dev/null; then
  echo "baton: the working-directory input names no folder in $PWD. Check out there first." >&2
  exit 2
fi

# With -I, neither the checkout nor PYTHONPATH can shadow a module.
exec "${0%/share/baton/*}/bin/python" -I -m runner ci
