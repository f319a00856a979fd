"""Putting a driver's command through one scenario."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.conformance.check import Verdict, judge
from runner.conformance.sample_repository import set_stage
from runner.conformance.scenarios import Scenario
from runner.process.spawn import Command, stream

PATIENCE_SECONDS = 180
_TAIL_BYTES = 2000


def anchored(argv: Sequence[str], folder: Path) -> list[str]:
    """The command with its files' paths in full, since it runs in another folder."""

    def is_path(position: int, word: str) -> bool:
        return (position > 0 or "/" in word) and os.path.isfile(folder / word)  # noqa: PTH113

    return [str(folder / word) if is_path(at, word) else word for at, word in enumerate(argv)]


async def put_through(
    scenario: Scenario,
    argv: Sequence[str],
    env: Mapping[str, str],
    patience: float = PATIENCE_SECONDS,
) -> Verdict:
    printed = bytearray()

    def keep(chunk: bytes) -> None:
        printed[:] = (printed + chunk)[-_TAIL_BYTES:]

    with TemporaryDirectory(prefix="baton-conformance-") as folder:
        stage = await set_stage(scenario, Path(folder).resolve(), env)
        command = Command([*argv, stage.run], stage.git.folder, stage.env)
        try:
            async with asyncio.timeout(patience):
                status = await stream(command, keep, keep)
        except TimeoutError:
            note = f"It had not exited after {patience:g} seconds. Exit when nothing is left to do."
            verdict = Verdict(scenario.name, "failed", [note])
        else:
            verdict = await judge(scenario, stage)
            if verdict.result == "failed" and status:
                verdict.notes.append(f"It exited with status {status}.")
    if verdict.result == "failed" and printed.strip():
        verdict.notes.append(f"It last printed:\n{printed.decode(errors='replace').rstrip()}")
    return verdict
