"""Emulate GitHub's rejection of a job's push whose workflow files differ from the default's."""

from pathlib import Path

from tests.rigs.repos import write

# The rule is undocumented, so this is its strictest reported form. It applies to each ref alone.
_UPDATE_HOOK = """#!/bin/sh
case $1 in refs/heads/baton/*) ;; *) exit 0 ;; esac
case $3 in *[!0]*) ;; *) exit 0 ;; esac
file=$(git diff --name-only HEAD "$3" -- .github/workflows | head -n 1)
test -z "$file" && exit 0
echo "refusing to allow a GitHub App to create or update workflow \\`$file\\`" \\
  'without `workflows` permission' >&2
exit 1
"""


def lacks_workflows_permission(origin: Path, lacks: bool = True) -> None:
    """Apply the rule to all later pushes to this bare repository, or lift it."""
    write(origin, {"hooks/update": _UPDATE_HOOK if lacks else None})
