"""Emulate GitLab's expansion of variables that are not raw, such as those of a dotenv report."""

import re
from collections.abc import Mapping

_NAME = r"[A-Za-z_]\w*"
_ON_THE_SERVER = re.compile(rf"\$\$|%%|\$({_NAME})|\$\{{({_NAME})\}}|%({_NAME})%", re.ASCII)
_ON_THE_RUNNER = re.compile(rf"\$(?:\{{([^}}]*)\}}|([-*#$@!?\d]|{_NAME}))", re.ASCII)


def expanded(value: str, variables: Mapping[str, str]) -> str:
    """Expand known names as the server does, then blank the rest and `$5` as the runner does."""
    known = _ON_THE_SERVER.sub(lambda m: variables.get(m[m.lastindex or 0], m[0]), value)
    return _ON_THE_RUNNER.sub(lambda m: {**variables, "$": "$"}.get(m[m.lastindex], ""), known)
