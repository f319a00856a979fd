"""Run a driver's command on one scenario, and return the verdict."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.conformance.check import Verdict, check_scenario
from runner.conformance.sample_repository import create_sample
from runner.conformance.scenarios import Scenario
from runner.process.supervise import Command, stream

TIME_LIMIT = 180  # seconds
_TAIL_BYTES = 2000


def with_absolute_paths(argv: Sequence[str], folder: Path) -> list[str]:
    """Make the file paths in a command absolute, because it will run in another folder."""

    def is_path(position: int, word: str) -> bool:
        return (position > 0 or "/" in word) and os.path.isfile(folder / word)  # noqa: PTH113

    return [str(folder / word) if is_path(at, word) else word for at, word in enumerate(argv)]


async def run_scenario(
    scenario: Scenario, argv: Sequence[str], env: Mapping[str, str], timeout: float = TIME_LIMIT
) -> Verdict:
    printed = bytearray()

    def keep_tail(chunk: bytes) -> None:
        printed[:] = (printed + chunk)[-_TAIL_BYTES:]

    with TemporaryDirectory(prefix="baton-conformance-") as folder:
        sample = await create_sample(scenario, Path(folder).resolve(), env)
        command = Command([*argv, sample.run], sample.git.folder, sample.env)
        try:
            async with asyncio.timeout(timeout):
                status = await stream(command, keep_tail, keep_tail)
        except TimeoutError:
            note = f"It had not exited after {timeout:g} seconds. Exit when nothing is left to do."
            verdict = Verdict(scenario.name, "failed", [note])
        else:
            verdict = await check_scenario(scenario, sample)
            if verdict.result == "failed" and status:
                verdict.notes.append(f"It exited with status {status}.")
    if verdict.result == "failed" and printed.strip():
        verdict.notes.append(f"It last printed:\n{printed.decode(errors='replace').rstrip()}")
    return verdict
