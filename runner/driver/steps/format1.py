"""Commands in a run that 1.0 stored. They are pinned, so nobody can adapt them to today's rules."""

import re

from runner.engine.run import Run
from runner.secrets.environment import private_variables
from runner.secrets.sources import SecretSources

_WITHHELD = r"(?i)(^|[^a-z])(token|secret|passw(or)?d|passphrase|credentials)([^a-z]|$)|_(key|pat)$"


def has_old_commands(run: Run) -> bool:
    return run.header["format"] == 1


def inherited_by_old_commands(secrets: SecretSources) -> set[str]:
    """The credentials that such a command had no need to require. They are masked all the same."""
    return {
        name for name in secrets.credentials - private_variables() if not re.search(_WITHHELD, name)
    }
