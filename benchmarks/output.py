"""Benchmark memory use and masking speed for steps with a lot of output."""

import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import projects
from benchmarks.lab import BATON, ROOT, Cost, Lab, expect
from benchmarks.table import Row, memory

MIB = 2**20
_PRINT = 'head -n "$BLOCKS" <(yes "$BLOCK") | xargs cat'
_FLOW = projects.workflow(f"  - id: print\n    command: {_PRINT}\n")
_STEP = f'"{BATON}" run flow 2>&1'
_MASKER = f'{_PRINT} | PYTHONPATH="{ROOT}" "{sys.executable}" -m benchmarks.mask_alone'
_WORDS = "compiling linking passed test module warning cache fetch src/app/main.rs std::io".split()  # noqa: SIM905
_SECRETS = {f"KEY{n}_TOKEN": random.Random(n).randbytes(20).hex() for n in range(100)}


class Printer(NamedTuple):
    """Prints a build log, in blocks of 1 MiB that each hold one secret."""

    lab: Lab
    repo: Path
    block: Path

    @classmethod
    def of(cls, lab: Lab, *, coloured: bool = False) -> "Printer":
        generator, block = random.Random(0), lab.folder() / "block"
        marked = "\x1b[1;32m{}\x1b[0m" if coloured else "{}"
        lines = (
            f"{marked.format(generator.choice(_WORDS))} {' '.join(generator.choices(_WORDS, k=6))} "
            f"{generator.randbytes(4).hex()} in {generator.random():.2f}s\n"
            for _ in range(MIB // 40)
        )
        block.write_text(f"key {_SECRETS['KEY7_TOKEN']}\n{''.join(lines)}"[: MIB - 1] + "\n")
        return cls(lab, projects.repository(lab, 100, _FLOW), block)

    def through(self, command: str, blocks: int, secrets: dict[str, str] = _SECRETS) -> Cost:
        """Time the command while its output is read from a pipe, as in CI, and count the lines."""
        env = {"BLOCK": str(self.block), "BLOCKS": str(blocks), **secrets}
        cost = self.lab.run(self.repo, "bash", "-c", f"{command} | wc -l", **env)
        lines = blocks * self.block.read_bytes().count(b"\n")
        expect(lines <= int(self.lab.printed()) < lines + 20, "every line to come through")
        return cost

    def expect_masked(self, command: str) -> None:
        self.lab.run(self.repo, "bash", "-c", command, BLOCK=self.block, BLOCKS="3", **_SECRETS)
        expect(
            self.lab.printed().count("key <REDACTED:KEY7_TOKEN>\n") == 3, "it to mask the secret"
        )


def flood(lab: Lab) -> Iterator[Row]:
    blocks = lab.size(1024, 1)
    cost = Printer.of(lab).through(_STEP, blocks, {})
    row = memory(f"A step that prints {blocks:,} MiB", cost.peak, 150)
    yield row._replace(figures=f"at {blocks * MIB / cost.seconds / 1e6:.0f} MB/s")


def masking(lab: Lab) -> Iterator[Row]:
    plain, coloured = Printer.of(lab), Printer.of(lab, coloured=True)
    plain.expect_masked(_MASKER)
    plain.expect_masked(_STEP)
    contenders = {
        "pipe": partial(plain.through, _PRINT),
        "masker": partial(plain.through, _MASKER),
        "step": partial(plain.through, _STEP),
        "coloured": partial(coloured.through, _STEP),
    }
    few = lab.size(32, 1)
    many = 10 * few
    runs = {(name, n): partial(run, n) for name, run in contenders.items() for n in (few, many)}
    costs = lab.compare(runs, 3)
    rates = {
        name: (many - few) * MIB / 1e6 / (costs[name, many].seconds - costs[name, few].seconds)
        for name in contenders
    }

    def at_least(work: str, name: str, least: int) -> Row:
        return Row(
            work, f"at least {least} MB/s", f"{rates[name]:.0f} MB/s", "", rates[name] >= least
        )

    def of_pipe(name: str) -> tuple[str, str]:
        return (
            f"{rates[name] / rates['pipe']:.2f}x",
            f"{rates[name]:.0f} / {rates['pipe']:.0f} MB/s",
        )

    yield at_least("Masking 100 secrets", "masker", 50)
    holds = rates["masker"] >= rates["pipe"] / 10
    yield Row("Its rate / a plain pipe's", "at least 0.1x", *of_pipe("masker"), holds)
    yield at_least("A whole step's output: masked, guarded, stored and shown", "step", 50)
    yield Row("Its rate / a plain pipe's", "", *of_pipe("step"), None)
    yield at_least("The same, with colour on every line", "coloured", 50)
    small, large = costs["step", few].peak, costs["step", many].peak
    figures = f"{large:.0f} / {small:.0f} MiB"
    work = f"Peak memory at {many} MiB of output / {few}"
    yield Row(work, "at most 1.1x", f"{large / small:.2f}x", figures, large <= 1.1 * small)
