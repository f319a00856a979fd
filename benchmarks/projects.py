"""Generated workflows, and the repositories that hold them."""

import random
import subprocess
import time
from pathlib import Path

from benchmarks.lab import Lab

FILES_PER_FOLDER = 50


def tally(number: int | str) -> str:
    """Return a step's command: a shell builtin that records that the step ran."""
    return f"echo {number} >> $TALLY"


def workflow(steps: str, head: str = "") -> str:
    return f"schemaVersion: v1alpha1\nname: flow\ndescription: A benchmark.\n{head}steps:\n{steps}"


FAN_OUT = workflow(
    f"""\
  - id: each
    for_each: inputs.items
    env:
      ITEM: "{{{{ item }}}}"
    command: {tally("$ITEM")}; echo done
""",
    "inputs:\n  items: json\n",
)


def chain(length: int) -> str:
    return workflow(
        "".join(
            f"  - id: s{n}\n    needs: [{f's{n - 1}' * (n > 0)}]\n    command: {tally(n)}\n"
            for n in range(length)
        )
    )


def write_workflow(project: Path, text: str) -> Path:
    """Write the workflow `flow`, and return the .baton folder, for --dir."""
    file = project / ".baton/workflows/flow.yaml"
    file.parent.mkdir(parents=True)
    file.write_text(text)
    return project / ".baton"


def file_name(number: int) -> str:
    return f"src/{number // FILES_PER_FOLDER}/{number}.txt"


def repository(lab: Lab, files: int, flow: str | None = None) -> Path:
    """Create a packed repository of 1 KB text files, with the workflow `flow` if given."""
    root, generator = lab.folder(), random.Random(0)
    texts = {file_name(n): generator.randbytes(500).hex("\n", 25) for n in range(files)}
    texts |= {".baton/workflows/flow.yaml": flow} if flow else {}
    stream = "commit refs/heads/main\ncommitter Bench <bench@example.invalid> 0 +0000\ndata 0\n"
    stream += "".join(f"M 644 inline {path}\ndata {len(t)}\n{t}\n" for path, t in texts.items())
    git(lab, root, "init", "--initial-branch=main")
    git(lab, root, "fast-import", "--quiet", stdin=stream)
    git(lab, root, "reset", "--hard", "--quiet")
    # Git rereads a file on every status until the index is a second newer than the file.
    time.sleep(lab.size(1, 0) * 1.1)
    git(lab, root, "status")
    return root


def git(lab: Lab, root: Path, *arguments: str, stdin: str = "") -> str:
    command = ["git", *arguments]
    return subprocess.check_output(command, cwd=root, env=lab.env, input=stdin, text=True)
