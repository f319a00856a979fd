"""Save the values that steps pass to `::add-mask::`, so that later local drivers mask them too.

After a gate or a retry, a file that a step wrote may still contain such a value. The list is never
put in a handoff or the run ref.
"""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from runner.errors import check_format

FORMAT = 1


def read_masks(file: Path) -> list[str]:
    values = []
    for line in file.read_bytes().splitlines() if file.exists() else ():
        with suppress(ValueError):  # a line truncated by a crash
            record = json.loads(line)
            check_format(file, record["format"], FORMAT)
            values.append(record["value"])
    return values


def add_mask(file: Path, value: str) -> None:
    with open(file, "a", encoding="ascii", opener=partial(os.open, mode=0o600)) as opened:
        opened.write("\n" + json.dumps({"format": FORMAT, "value": value}))
