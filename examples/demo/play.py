"""Run this folder's two CI jobs in a temporary repository: `make demo`.

Git and Baton are real. A folder stands for each runner, and another for the artifact store.
"""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console

PROJECT = Path(__file__).resolve().parent
console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


class Machine:
    """A folder with its own home, and none of your settings or secrets."""

    def __init__(self, folder: Path, **variables: str) -> None:
        folder.mkdir()
        self.checkout = folder / "checkout"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "BATON_HOME": str(folder / "baton"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
            **variables,
        }

    def run(self, *command: str | Path, cwd: Path | None = None) -> str:
        done = subprocess.run(
            command,
            cwd=cwd or self.checkout,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if done.returncode:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}")
        return done.stdout

    def clone(self, origin: Path) -> None:
        self.run("git", "clone", "--depth=1", origin.as_uri(), self.checkout, cwd=origin.parent)

    def show(self, command: str) -> None:
        console.print(f"  $ {command}", style="cyan")
        for line in self.run(*shlex.split(command)).splitlines():
            console.print(f"  {line}".rstrip())


def heading(title: str, text: str) -> None:
    console.print(f"\n{title}", style="bold")
    console.print(f"{text}\n")


def publish(laptop: Machine, origin: Path) -> None:
    shutil.copytree(PROJECT, laptop.checkout, ignore=shutil.ignore_patterns("play.py"))
    laptop.run("git", "init", "--bare", "--initial-branch=main", origin)
    laptop.run("git", "init", "--initial-branch=main")
    laptop.run("git", "add", "--all")
    laptop.run(
        "git", "-c", "user.name=Demo", "-c", "user.email=demo@localhost", "commit", "-mStart"
    )
    laptop.run("git", "push", origin, "main")


def show_ranges(reader: Machine, origin: Path, steps: list[dict]) -> None:
    for step in steps:
        if changes := step["changes"]:
            start, end = changes["from"][:10], changes["to"][:10]
            console.print(f"  {step['path']}: git diff {start} {end}", style="cyan")
            for line in reader.run("git", "diff", "-U0", start, end, cwd=origin).splitlines():
                if line.startswith("+++ "):
                    console.print(f"    {line.removeprefix('+++ b/')}")
                elif line.startswith(("+", "-")) and not line.startswith("--- "):
                    colour = "green" if line[0] == "+" else "red"
                    console.print(f"      {line[0]} {line[1:]}", style=colour)


def play(folder: Path) -> None:
    origin = folder / "origin.git"
    laptop = Machine(folder / "laptop")
    publish(laptop, origin)
    console.print("One workflow, two CI jobs", style="bold")
    console.print("The workflow is examples/demo/.baton/workflows/release.yaml:\n")
    console.print("  current --+--> bump ---+--> sign, which requires SIGNING_KEY")
    console.print("            +--> notes --+")

    heading(
        "Job 1 has no key", "It runs the steps that it can, pushes their branches and hands off."
    )
    first = Machine(folder / "job-1")
    first.clone(origin)
    first.show("baton ci release --input version=1.1.0 --state ../../handoff --handoff")
    shutil.rmtree(folder / "job-1")

    heading(
        "Job 2 has the key", "On a fresh shallow clone, it merges both branches and does the rest."
    )
    second = Machine(folder / "job-2", SIGNING_KEY=secrets.token_hex())
    second.clone(origin)
    second.show("baton ci --env SIGNING_KEY --state ../../handoff")

    heading("What origin has now", "Each range is one step's work alone, and main has not moved.")
    steps = json.loads(second.run("baton", "status", "last", "--json"))["data"]["steps"]
    show_ranges(laptop, origin, steps)

    console.print("\nThe same two jobs as real pipelines", style="bold")
    console.print("  examples/demo/.github/workflows/release.yml   see docs/reference/github.md")
    console.print("  examples/demo/.gitlab-ci.yml                  see docs/reference/gitlab.md")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="baton-demo-") as scratch:
        play(Path(scratch).resolve())
