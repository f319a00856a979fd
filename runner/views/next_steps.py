"""Suggests the commands to run next when a run has failed, is waiting or has unpushed work."""

from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple

from runner.engine.controls import Question
from runner.engine.summary import RunSummary, StepSummary
from runner.errors import Code
from runner.language.definition import FINALLY
from runner.views.finally_text import retry_command, set_up_command, set_up_text
from runner.views.phrases import clipped

MAX_PER_KIND = 5

_WORKSPACES = ("workspace.new", "workspace.continue", "workspace.read-only")
_NOT_STRICT = "without --strict, it runs with that limit unenforced"
# Hints for the missing capabilities that no option of `baton resume` can supply.
_HINTS = {
    "policy.env": "first add the secret to allow.env in $BATON_HOME/config.yaml",
    "policy.network": "first set allow.network to true in $BATON_HOME/config.yaml",
    "setup": "or in a CI job without --no-setup",
    "only": "without --only, or with one that includes the step",
    "hitl": "at a terminal",
    "shard": "or in the shard's job, and then a job that merges",
    "tokens": "with --tools naming a tool that counts tokens",
    "limit_tools": "with --tools naming a tool that can limit its tools",
    "limit_reads": "with --tools naming a tool that can limit the paths that it reads",
    # Only the driver knew whether it lacked a token, a known forge or an option.
    **dict.fromkeys(("deliver", "read", "post", "wait"), "first see why it is held"),
    "workspace.owner": "once the driver that has the worktree has released it",
    **dict.fromkeys(_WORKSPACES, "in a clone of its git repository"),
    **dict.fromkeys(("network", "isolation"), "where it can be enforced: see `baton doctor`"),
    **dict.fromkeys(("max_turns", "budget", "env"), _NOT_STRICT),
}

# What only a coding session lacks. `baton resume` has it, or will say what else it needs.
_SESSION_LACKS = ("env", "tool", "tokens", "limit_tools", "limit_reads")


class NextCommand(NamedTuple):
    command: str
    remarks: tuple[str, ...] = ()


def next_commands(
    run: RunSummary, *, handed_on: bool = False, has_origin: bool = True
) -> list[NextCommand]:
    """Suggest commands. If `handed_on`, a later job continues, so none resumes or pushes."""
    name, status = run["run"], run["status"]
    commands = [_answer(name, gate) for gate in run["gates"][:MAX_PER_KIND]]
    if status != "succeeded" or run["stopped_in_finally"]:
        failed = (s for s in run["steps"] if s["status"] == "failed" and s["driver"])
        if step := min(failed, key=lambda step: step["tolerated"], default=None):
            commands.append(NextCommand(f"baton logs {name} {_arguments(step['path'])}"))
    if status in ("failed", "cancelled"):
        commands += _retry(run)
    if run["stopped_in_finally"]:
        commands.append(NextCommand(retry_command(name), ("repeats only the teardown",)))
    refused = [s["path"] for s in run["steps"] if s["skip"] == "refused" and _answered_no(s)]
    if status == "succeeded" and not any(each["end"] for each in (run, *run["steps"])):
        for path in refused[:MAX_PER_KIND]:
            commands.append(NextCommand(f"baton retry {name} {_arguments(path)}", ("asks again",)))
    if handed_on:
        return commands
    if status == "waiting":
        cancel = NextCommand(f"baton cancel {name}", ("--dirty never delivers",))
        commands += [cancel] if _only_lacks_delivery(run) else _resume(run)
    elif status == "running":
        commands.append(NextCommand(f"baton status {name}", ("a driver is at work",)))
    elif run["unpushed"] and not (refused or run["dirty"]):
        if not has_origin:
            commands.append(NextCommand("git remote add origin URL"))
        commands.append(NextCommand(f"baton resume {name} --push", ("pushes the branches",)))
    apply = NextCommand(f"baton apply {name}", ("merges its work into your branch",))
    return commands + [apply] * _has_work_to_apply(run)


def _only_lacks_delivery(run: RunSummary) -> bool:
    """Whether a run with --dirty has done all that it can."""
    missing = {word for held in run["held"] for word in held["missing"]}
    return run["dirty"] and missing == {"deliver"} and not run["gates"]


def _has_work_to_apply(run: RunSummary) -> bool:
    """Whether the run has finished with commits that nothing delivers, and nobody refused."""
    steps = run["steps"]
    if any(step["skip"] == "refused" for step in steps):
        return False
    if run["status"] == "waiting":
        return _only_lacks_delivery(run)
    passes = [each for step in steps for each in (*step["passes"], step)]
    if any(each["delivery"] and each["delivery"]["result"] != "nothing" for each in passes):
        has_work = bool(run["changes"] and run["changes"]["commits"]) and not is_delivered(run)
    else:
        done = (each["changes"] for each in passes if each["status"] == "succeeded")
        has_work = any(changes and changes["commits"] for changes in done)
    return has_work and run["status"] == "succeeded"


def merge_command(run: RunSummary) -> str | None:
    """Return how to merge the pushed branch of a file's `workspace: new`, without Baton."""
    changes = run["changes"]
    if run["status"] != "succeeded" or not (changes and changes["commits"]) or is_delivered(run):
        return None
    return f"git fetch origin {quote(changes['branch'])} && git merge FETCH_HEAD"


def is_delivered(run: RunSummary) -> bool:
    """Whether all the work on the branch of a file's `workspace: new` has been delivered."""
    tip = run["changes"] and run["changes"]["to"]
    return any(
        tip in (delivered.get("commit"), each["changes"] and each["changes"]["to"])
        for step in run["steps"]
        for each in (*step["passes"], step)
        if tip and (delivered := each["delivery"]) and delivered["result"] != "nothing"
    )


def _answered_no(step: StepSummary) -> bool:
    return bool(step["answer"] and step["answer"]["choice"] == "no")


def respond_command(run: str, gate: Question) -> str:
    return f"baton respond {run} {_arguments(gate['step'], likely_answer(gate))}"


def likely_answer(gate: Question) -> str:
    return gate["default"] or gate["options"][0]


def _answer(run: str, gate: Question) -> NextCommand:
    others = ", ".join(option for option in gate["options"] if option != likely_answer(gate))
    remarks = (f"or {clipped(others, 200)}",) if others else ()
    return NextCommand(respond_command(run, gate), remarks)


def _new_run(run: RunSummary) -> NextCommand:
    return NextCommand(f"baton run {_arguments(run['workflow'])}", ("anew, with any inputs",))


def _retry(run: RunSummary) -> Iterator[NextCommand]:
    name = run["run"]
    if run["needs_new_run"]:
        why = () if run["end"] else ("a retry would fail in the same way, so mend the cause first",)
        command, remarks = _new_run(run)
        yield NextCommand(command, (*why, *remarks))
        yield _rerun(name)
        return
    teardown = [FINALLY, *run["stopped_in_finally"]] if run["stopped_in_finally"] else []
    steps = (step for step in run["steps"] if step["path"] not in teardown)
    interrupted = [s["path"] for s in steps if s["code"] == Code.INTERRUPTED]
    enclosing = {path[:at] for path in interrupted for at, mark in enumerate(path) if mark in ".["}
    once = [path for path in interrupted if path not in enclosing]
    resume, warning = f"baton resume {name}", "it may have had its effect, so check that first"
    for path in once[:MAX_PER_KIND]:
        yield NextCommand(f"baton retry {name} {_arguments(path)} && {resume}", (warning,))
    if not once:
        yield NextCommand(f"baton retry {name} && {resume}")
    if paths := run["torn_down"]:
        yield NextCommand(set_up_command(name, paths), (f"{set_up_text(paths)} instead",))
    yield _rerun(name)


def _rerun(name: str) -> NextCommand:
    return NextCommand(f"baton rerun {name}", ("or this, after editing the workflow",))


def _resume(run: RunSummary) -> Iterator[NextCommand]:
    missing = sorted(
        {
            word
            for held in run["held"]
            for word in held["missing"]
            if not ("by" in held and word.partition(".")[0] in _SESSION_LACKS)
        }
    )
    if run["base"]["commit"] is None and any(word in missing for word in _WORKSPACES):
        why = "a branch needs a commit to start from, and this run began with none"
        yield NextCommand("git init && git add --all && git commit -m Start", (why,))
        yield _new_run(run)
        return

    def named(kind: str) -> list[str]:
        return [word.removeprefix(kind) for word in missing if word.startswith(kind)]

    for key in named("env.")[:MAX_PER_KIND]:
        yield NextCommand(f"baton env set {quote(key)}", (f"or give a CI job --env {key}",))
    if tools := named("tool."):
        hint = f"install {', '.join(tools)}, or name another in --tools"
        yield NextCommand("baton doctor", (hint,))
    command = f"baton resume {run['run']}"
    if labels := named("label."):
        command += f" --labels {quote(','.join(labels))}"
    if "deliver" in missing:
        command += " --push"
    if "post" in missing:
        command += " --post"
    conditions = [_HINTS[word] for word in missing if word in _HINTS]
    if any("by" in held for held in run["held"]):
        conditions.insert(0, "runs what a coding session is not given")
    if run["pending_outcome"]:
        conditions.append("runs what is left of finally")
    if run["parked"]:
        command += " --watch"
        conditions.append("goes on when it can")
    yield NextCommand(command, tuple(dict.fromkeys(conditions)))
    if run["left_in_finally"] and not run["pending_outcome"]:
        yield NextCommand(f"baton cancel {run['run']}", ("or end it, and run its finally",))


def _arguments(*words: str) -> str:
    dashes = "-- " if any(word.startswith("-") for word in words) else ""
    return dashes + " ".join(map(quote, words))
