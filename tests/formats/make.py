"""Create a folder of stored-run fixtures with this checkout's Baton. See README.md."""

import ctypes
import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.crash import machine
from tests.formats.opening import NAMES, Opened, environment
from tests.rigs import environment as clean
from tests.rigs.baton import wait_until
from tests.rigs.jobs import Ci
from tests.rigs.repos import git

CLONE_NEWUTS = 0x4000000
EVERY_OBJECT = ("git", "cat-file", "--batch-all-objects", "--batch")
PLACE = Path("/mnt")  # gets a private tmpfs, so that no real path is stored

# `tool` and `use` need artifacts and sessions, which a run ref does not hold.
WORKFLOW = """
inputs: {title: string, files: boolean}
outputs: {notes: steps.ship.outputs.notes}
ends: {empty: succeeded}
timeout: 2h
budget: {tokens: 1000}
setup: {command: touch .ready, watch: [README.md]}
steps:
  - id: plan
    command: |
      echo printed by plan >&2
      echo '{"items": [{"id": "a"}, {"id": "b"}], "size": "small"}'
    output: {items: [{id: string}], size: small | large}
  - {id: stop, needs: [plan], if: "steps.plan.outputs.size == 'large'", end: empty}
  - {id: lint, needs: [plan], command: echo printed by lint; exit 4, allow_failure: true}
  - id: build
    needs: [plan]
    workspace: new
    once: true
    env: {TITLE: "{{ inputs.title }}"}
    command: echo "$TITLE" > title.txt; echo printed by build
  - id: tool
    needs: [plan]
    if: inputs.files
    artifacts: [out]
    command: |
      mkdir out; printf '#!/bin/sh\\necho built\\n' > out/tool; chmod +x out/tool
  - {id: draft, needs: [plan], workspace: new, prompt: "Draft {{ inputs.title }}."}
  - id: grow
    needs: [build, draft, lint]
    workspace: new
    workflow: grow
    with: {word: "{{ steps.lint.code }}"}
  - id: pick
    needs: [plan]
    choose: {message: Which way?, options: [fast, safe], default: safe}
  - id: each
    needs: [plan, grow]
    for_each: steps.plan.outputs.items
    workspace: new
    env: {ITEM: "{{ item.id }}"}
    command: echo "$ITEM" > "$ITEM.txt"; echo "printed by $ITEM"
  - {id: release, needs: [each, pick], approve: "Release {{ inputs.title }}?"}
  - id: use
    needs: [release, tool, draft]
    if: inputs.files
    workspace: read-only
    prompt: Use it.
    session: {from: draft}
  - id: ship
    needs: [release]
    workspace: new
    workflow:
      outputs: {notes: steps.pack.outputs.notes}
      steps:
        - id: pack
          command: |
            ${BEFORE_PACKING:-true}
            echo "{\\"notes\\": \\"$(echo $(cat *.txt))\\"}"
"""
FILES = {
    ".gitignore": ".ready\nout\n",
    "README.md": "A project.\n",
    ".baton/workflows/grow.yaml": """
schemaVersion: v1alpha1
name: grow
description: A loop.
inputs: {word: string}
steps:
  - id: edit
    workspace: continue
    env: {WORD: "{{ inputs.word }}"}
    command: echo "$WORD" >> grown.txt; echo "{\\"lines\\":$(wc -l < grown.txt)}"
    loop: {back_to: edit, max_iterations: 3, while: steps.edit.outputs.lines < 2}
""",
    ".baton/config.yaml": """
tools: {default: mine}
custom_tools:
  mine:
    tokens: true
    command: |
      if test -z "$BATON_READ_ONLY"; then
        echo draft > draft.txt; echo remembered > "$BATON_SESSION_DIR/chat"; echo printed by draft
      else
        got="$(cat "$BATON_SESSION_DIR/chat") $("$BATON_ARTIFACTS/tool/out/tool")"
      fi
      echo "{\\"outputs\\": \\"$got\\", \\"tokens\\": 70, \\"session\\": \\"s\\"}" > "$BATON_RESULT"
""",
}


class Samples(NamedTuple):
    workflow: str
    files: dict[str, str]
    makers: dict[str, Callable[[Ci, Path], str]]
    record: Callable[[Opened], dict]  # what is stored beside each archive


def start(files: bool) -> tuple[str, ...]:
    return ("flow", "--input", "title=Café 東京", "--input", f"files={str(files).lower()}")


def kill(process) -> None:
    process.signal(signal.SIGKILL)
    process.finish()
    machine.kill_orphans()


def copy_home(laptop, into: Path) -> None:
    git(laptop.repo, "bundle", "create", into / "clone.bundle", "--branches=baton/*", "^main")
    for part in ("repos", "worktrees"):
        shutil.copytree(laptop.home / "baton" / part, into / "home" / part)


def copy_state(job, into: Path) -> None:
    shutil.copytree(job.state, into / "state", ignore=shutil.ignore_patterns("*.html"))


def store(ci: Ci, into: Path) -> str:
    laptop = ci.laptop()
    run = laptop("run", *start(True), "--json").data["run"]
    for answer in (("pick", "fast", "--note", "No time."), ("release", "yes")):
        done = laptop("respond", run, *answer)
        assert done.status == 0, done
    process = laptop.fork("resume", run, "--only", "ship*", BEFORE_PACKING="hold pack")
    ci.reach("pack", process)
    kill(process)
    copy_home(laptop, into)
    return run


def handoff(ci: Ci, into: Path) -> str:
    job = ci.job(**environment(into.name))
    done = job.run(*start(True), "--no-push", "--handoff", "--artifact", "baton-work-1")
    copy_state(job, into)
    return done.data["run"]


def shard(ci: Ci, into: Path) -> str:
    first = ci.job("scatter")
    first.run(*start(True), "--no-push", "--scatter")
    job = ci.job("shard", given=[first])
    done = job.run("--no-push", "--shard", "1/2")
    copy_state(job, into)
    return done.data["run"]


def run_ref(ci: Ci, into: Path) -> str:
    return ci.job().run(*start(False), "--park").data["run"]


def run_ref_claimed(ci: Ci, into: Path) -> str:
    job = ci.job(BEFORE_PACKING="hold pack", **environment(into.name))
    process = job.start(*start(False), "--auto-approve", until="pack")
    (run,) = ci.refs("refs/baton/runs/")
    laptop = ci.laptop(**environment(into.name))
    wait_until(lambda: '"leased"' in laptop("status", run, "--json").out.partition("ship.pack")[2])
    kill(process)
    return run


MAKERS = dict(zip(NAMES, (store, handoff, handoff, shard, run_ref, run_ref_claimed), strict=True))


def make(samples: Samples, name: str, target: Path, private: list[bytes]) -> None:
    into = PLACE / name
    into.mkdir()
    with Ci(PLACE / "ci", samples.workflow, samples.files) as ci:
        (into / "id").write_text(samples.makers[name](ci, into))
        git(ci.origin, "bundle", "create", into / "origin.bundle", "--all")
        objects = subprocess.check_output(EVERY_OBJECT, cwd=ci.origin)
    shutil.rmtree(PLACE / "ci")
    archive = target / f"{name}.tar.gz"
    with tarfile.open(archive, "w:gz") as packed:
        for path in sorted(into.iterdir()):
            packed.add(
                path, path.name, filter=lambda each: each.replace(uname="", gname="", deep=False)
            )
    content = gzip.decompress(archive.read_bytes()) + objects
    assert not [word for word in private if word in content]
    with TemporaryDirectory() as folder, Ci(Path(folder), None, platform="generic") as ci:
        seen = samples.record(Opened(ci, archive))
    (target / f"{name}.json").write_text(json.dumps(seen, indent=1, ensure_ascii=False) + "\n")


def main(target: Path, samples: Samples) -> None:
    target.mkdir()
    private = [os.fsencode(each) for each in (Path.cwd(), Path.home(), sys.prefix)]
    machine.set_apart()
    assert not ctypes.CDLL(None).unshare(CLONE_NEWUTS)
    socket.sethostname("laptop")
    machine.mount_empty(PLACE)
    with clean.only(clean.clean_environment(PLACE, os.environ["PATH"])):
        for name in samples.makers:
            make(samples, name, target, private)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Samples(WORKFLOW, FILES, MAKERS, Opened.look))
