"""The text of a workflow's skill."""

import hashlib
import json
import re
from collections.abc import Iterator
from shlex import quote

from runner.agents.registry import TOOLS
from runner.language.definition import Workflow
from runner.language.types import as_written

MARK = "<!-- Written by `baton skill`, which overwrites edits. Format 1, source "
_MAX_NAME, _MAX_DESCRIPTION = 64, 1024  # the limits of the Agent Skills format

_BODY = """\
Baton runs this workflow's commands, keeps its git worktrees and commits. You do its prompts.
Do not use this skill while you are doing a task or a step of a Baton run.

## Start

{start}

## Take turns

Each `baton turn` command prints a turn. It says what to do, and ends with the next command.
Follow the turns until one says to stop. Run each command as it is printed, with nothing around it.

- **A task** is for you, or for a subagent that you give its directory, rules and text. Work only
  in that directory, which is usually not the user's checkout. Then run its `done` command, with
  your answer in single quotes, or with `--result-file PATH` in place of `--result`.
- **A question** is for the user. Never answer it yourself. If the turn says that you may not
  answer, give the user its command for their own terminal, and do not run it.
- **Baton is still running steps:** run the next command again. A call waits up to 90 seconds, and
  the steps go on between calls.
- If a call is killed or times out, repeat it. That does nothing twice.
- If you lose your place, run `baton turn next RUN`. `baton runs` lists the ids.
- If the user wants to stop, run `baton cancel RUN`, and then `baton turn next RUN`.

## Access

Baton writes to `.git` and to its own folder, and it leaves a process running between calls. So
its commands have to run outside your sandbox, if you have one. Its worktrees are outside the
project too. Ask the user for that access when you need it. If they refuse, stop: they can use
`baton run`. Never move `BATON_HOME`, unset a variable or edit the checkout to get around that.

{notes}
"""


def skill_name(workflow: str) -> str:
    """Return a name that every agent accepts, and that no other workflow's skill has."""
    name = f"baton-{workflow}"
    if len(name) <= _MAX_NAME and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        return name
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[: _MAX_NAME - 7].rstrip("-")
    return f"{stem}-{hashlib.sha256(workflow.encode()).hexdigest()[:6]}"


def source_line(folder: str) -> str:
    """Return the line that marks a skill as Baton's, and as one from this workflow folder."""
    return f"{MARK}{_inert(folder)}. -->"


def skill_text(name: str, flow: Workflow, alias: str | None, folder: str | None) -> str:
    """`folder` is the workflow folder, unless it is the default one."""
    about = f'Run the Baton workflow "{name}"' + (f' (also called "{alias}")' if alias else "")
    description = " ".join(f"{about}: {flow.description}".split())[:_MAX_DESCRIPTION]
    printable = "".join(filter(str.isprintable, description))
    # Some agents end the front matter at any three hyphens.
    quoted = json.dumps(printable, ensure_ascii=False).replace("---", "-\\u002d-")
    notes = (f"- {spec.access_note}" for spec in TOOLS.values() if spec.access_note)
    body = _BODY.format(start="\n".join(_start(name, flow, folder)), notes="\n".join(notes))
    head = f"---\nname: {skill_name(name)}\ndescription: {quoted}\n---"
    return f"{head}\n{source_line(folder or '.baton')}\n\n{body}"


def _start(name: str, flow: Workflow, folder: str | None) -> Iterator[str]:
    words = ["baton turn start", quote(name), *([f"--dir={quote(folder)}"] if folder else [])]
    if flow.invoke == "ask":
        yield "First ask the user whether to run this workflow, unless they have just told you to."
        yield "`--confirmed` says that they agreed.\n"
        words.append("--confirmed")
    if flow.inputs:
        yield "Take the inputs from the user's request, and ask for any that it lacks. Each is"
        yield "`--input 'NAME=VALUE'`. Write a list or a map as JSON.\n"
        for key, kind in flow.inputs.items():
            optional = ", optional" * (key in flow.input_defaults)
            yield f"- {_inert(key)}: {_inert(as_written(kind))}{optional}"
        yield ""
    required = (key for key in flow.inputs if key not in flow.input_defaults)
    words += (f"--input '{_inert(key)[1:-1]}=VALUE'" for key in required)
    yield f"Run this in the project's root:\n\n```sh\n{' '.join(words)}\n```"


def _inert(value: object) -> str:
    """Return JSON with nothing that Markdown, a shell, or an agent's skill loader would act on."""
    return re.sub(r"[`$!<>@']", lambda sign: f"\\u{ord(sign[0]):04x}", json.dumps(value))
