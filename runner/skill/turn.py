"""A turn: what a session has to do now, where, and with which command it goes on."""

import time
from collections.abc import Iterator
from pathlib import Path
from shlex import quote
from typing import Any, Literal, NamedTuple

from runner.engine.controls import Question
from runner.engine.events import Held
from runner.engine.run import Run
from runner.engine.summary import RunSummary
from runner.language.values import format_duration, to_text
from runner.skill.exchange import Task, gate_id
from runner.views.next_steps import next_commands, respond_command
from runner.views.question import reveal_hidden
from runner.views.summary_text import summary_text

Data = dict[str, Any]
State = Literal["task", "question", "working", "person", "held", "finished"]

_MAX_PROMPT_CHARACTERS = 12_000  # in one turn, since a shell tool cuts long output short
_MAX_NEWS, _MAX_LINE, _MAX_LISTED = 20, 500, 5
_ACCESS = {
    "worktree": "Read and change files only there, never in the user's checkout. Baton commits "
    "what you leave. Do not push.",
    "read-only": "Change nothing, there or in the user's checkout.",
    "checkout": "This is the user's checkout, and your edits stay in it.",
}
# Why a session is not given a step, by the first word of what it lacks.
_LACKS = {
    "env": "a secret",
    "isolation": "a sandbox",
    "network": "a limit on its network",
    "tokens": "its tokens counted, for a budget",
    "mcp": "its own MCP servers",
    "limit_tools": "a limit on its tools",
    "unattended": "a sandbox",
    "tool": "another coding agent",
    "post": "leave to post to the forge",
    "hitl": "a person",
}


class Situation(NamedTuple):
    run: Run
    summary: RunSummary  # masked, like the tasks, the news and the notice
    root: Path
    tasks: list[Task]
    news: list[str]
    notice: str | None
    has_worker: bool
    asks: bool  # the session may pass on the user's answer to a gate


def turn_data(now: Situation) -> Data:
    run, again = now.run, f"baton turn next {now.run.id}"
    tasks = [_task(run, task) for task in now.tasks]
    gates = [_gate(now, question) for question in now.summary["gates"]]
    asked = [gate for gate in gates if gate["answers"]]
    held = [] if now.has_worker else [_held(each) for each in now.summary["held"]]
    state: State = "working"  # also if a step became ready just as the worker left
    following: str | None = again
    if tasks:
        state, following = "task", tasks[0]["done"]
    elif asked:
        state, following = (
            "question",
            f"baton turn answer {run.id} {asked[0]['id']} --result=CHOICE",
        )
    elif now.has_worker:
        pass
    elif run.root.settled:
        state, following = "finished", None
    elif held or run.parked:
        state, following = "held", None
    elif gates:
        state, following = "person", None
    suggested = (each.command for each in next_commands(now.summary))
    resume = next((each for each in suggested if each.startswith("baton resume")), None)
    return {
        "run": run.id,
        "workflow": run.definitions.name,
        "state": state,
        "notice": now.notice,
        "news": [line[:_MAX_LINE] for line in now.news[-_MAX_NEWS:]],
        "tasks": tasks,
        "gates": gates,
        "held": held,
        "resume": _from_root(now, resume or f"baton resume {run.id}") if state == "held" else None,
        "next": following,
        "summary": now.summary if following is None else None,
    }


def _task(run: Run, task: Task) -> Data:
    seconds = task["expires"] and task["expires"] - time.time()
    result = "YOUR ANSWER" if task["schema"] is None else "JSON"
    return {
        "problem": None,
        **{name: value for name, value in task.items() if name not in ("attempt", "expires")},
        "seconds_left": None if seconds is None else max(0, int(seconds)),
        "done": f"baton turn done {run.id} {task['id']} --result='{result}'",
        "fail": f"baton turn fail {run.id} {task['id']} --result='THE REASON'",
    }


def _gate(now: Situation, asked: Question) -> Data:
    name = gate_id(now.run.nodes[asked["step"], asked["pass"]])
    is_relayed = now.asks and not asked["required"]
    answer = f"baton turn answer {now.run.id} {name} --result="
    return {
        **asked,
        "id": name,
        "answers": [answer + quote(option) for option in asked["options"] if is_relayed],
        "respond": _from_root(now, respond_command(now.run.id, asked)),
    }


def _held(held: Held) -> Data:
    return {**held, "reason": why_held(held)}


def why_held(held: Held) -> str:
    lacks = dict.fromkeys(_LACKS.get(word.partition(".")[0], "") for word in held["missing"])
    return f"It needs {' and '.join(lacks)}." if all(lacks) else held["reason"]


def _from_root(now: Situation, command: str) -> str:
    return f"cd {quote(str(now.root))} && {command}"


def turn_text(turn: Data, *, has_origin: bool) -> str:
    """Render the result of `turn_data`."""
    parts = [f"Run {turn['run']} of {turn['workflow']}.", turn["notice"]]
    if turn["state"] == "finished":
        parts[0] = summary_text(turn["summary"], has_origin=has_origin)
    elif turn["news"]:
        parts.append("\n  ".join(["Since the last turn:", *turn["news"]]))
    if len(turn["tasks"]) > 1:
        parts.append(
            f"{len(turn['tasks'])} tasks are open. Do them in any order, or at once with "
            "subagents, and give each one's result yourself."
        )
    room = _MAX_PROMPT_CHARACTERS // max(1, len(turn["tasks"]))
    parts += ("\n".join(_task_lines(task, room)) for task in turn["tasks"])
    parts += ("\n".join(_gate_lines(gate)) for gate in turn["gates"][:_MAX_LISTED])
    if turn["state"] == "held":
        parts.append("\n".join(_held_lines(turn)))
    return "\n\n".join(filter(None, [*parts, _closing(turn)]))


def _task_lines(task: Data, room: int) -> Iterator[str]:
    yield f'## Task {task["id"]}, for the step "{task["step"]}"'
    if task["problem"]:
        yield f"Your result was not taken. {task['problem']}"
    yield f"Directory: {task['directory']}"
    yield _ACCESS[task["access"]]
    yield from task["rules"]
    if task["seconds_left"] is not None:
        yield f"Time left: {format_duration(task['seconds_left'])}. After that, stop working on it."
    yield from (f"${name} stands for {value}" for name, value in task["variables"].items())
    if len(task["prompt"]) > room:
        yield f"Read the whole task in: {task['prompt_file']}"
    else:
        yield f"<task-{task['id']}>\n{task['prompt']}\n</task-{task['id']}>"
    if task["schema"] is not None:
        yield f"The result must be JSON that fits this schema: {to_text(task['schema'])}"
    yield f"When it is done: {task['done']}"
    yield f"If you cannot do it: {task['fail']}"


def _gate_lines(gate: Data) -> Iterator[str]:
    yield f'## Question for the user, from the step "{gate["step"]}"'
    yield from (f"> {line}" for line in reveal_hidden(gate["message"]).splitlines())
    if gate["answers"]:
        yield "Ask the user, and never choose for them. Then run the line that has their answer:"
        yield from (f"  {command}" for command in gate["answers"])
    else:
        yield f"You may not answer this. The user can answer {' or '.join(gate['options'])}, as in:"
        yield f"  {gate['respond']}"
        yield "They must run that in a terminal of their own, outside this session."


def _held_lines(turn: Data) -> Iterator[str]:
    yield "## What this session cannot do"
    yield from (f"{each['step']}: {each['reason']}" for each in turn["held"][:_MAX_LISTED])
    parked = turn["summary"]["parked"][:_MAX_LISTED]
    yield from (f"{each['step']}: It waits, for as long as that takes." for each in parked)
    yield "Do not do those steps some other way. The user can go on in a terminal of their own:"
    yield f"  {turn['resume']}"


def _closing(turn: Data) -> str:
    again = f"baton turn next {turn['run']}"
    match turn["state"]:
        case "task":
            return f"Next, once you have done the task: {turn['next']}"
        case "question":
            return f"Next, once the user has answered: {turn['next']}"
        case "working":
            return f"Baton is still running steps.\nNext: {turn['next']}"
        case "finished" if turn["summary"]["needs_new_run"]:
            return "Stop here, and tell the user why it failed. To try again takes a new run."
        case "finished" if turn["summary"]["status"] == "failed":
            return (
                "Stop here, and tell the user why it failed. If they ask you to try again, run "
                f"`baton retry {turn['run']}` and then `{again}`."
            )
        case "finished":
            return "Stop here, and tell the user the outcome. Any commands above are for them."
    return f"Stop here, and tell the user the above. If they later ask you to go on, run `{again}`."
