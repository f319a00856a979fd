"""What a run's steps gave to `::add-mask::`, for the drivers that go on with it on this machine.

A file that a step left may still hold such a value after a gate or a retry. The list is in no
handoff or run ref.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from runner.errors import check_format

FORMAT = 1


def read_masks(file: Path) -> list[str]:
    values = []
    for line in file.read_bytes().splitlines() if file.exists() else ():
        with suppress(ValueError):  # a line that a crash cut short
            record = json.loads(line)
            check_format(file, record["format"], FORMAT)
            values.append(record["value"])
    return values


def add_mask(file: Path, value: str) -> None:
    with open(file, "a", encoding="ascii", opener=_for_owner_only) as opened:
        opened.write("\n" + json.dumps({"format": FORMAT, "value": value}))


def _for_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
