"""What GitLab makes of a variable that is not raw, such as a pipeline's or a dotenv report's."""

import re
from collections.abc import Mapping

_NAME = r"[A-Za-z_]\w*"
_ON_THE_SERVER = re.compile(rf"\$\$|%%|\$({_NAME})|\$\{{({_NAME})\}}|%({_NAME})%", re.ASCII)
_ON_THE_RUNNER = re.compile(rf"\$(?:\{{([^}}]*)\}}|([-*#$@!?\d]|{_NAME}))", re.ASCII)


def expanded(value: str, variables: Mapping[str, str]) -> str:
    """The server fills in the names that it knows. The runner then empties the rest, and `$5`."""
    known = _ON_THE_SERVER.sub(lambda m: variables.get(m[m.lastindex or 0], m[0]), value)
    return _ON_THE_RUNNER.sub(lambda m: {**variables, "$": "$"}.get(m[m.lastindex], ""), known)
