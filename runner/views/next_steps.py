"""What to type next, for a run that failed, waits or is not all on origin."""

from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple

from providers.registry import token_names
from runner.engine.controls import Question
from runner.engine.summary import RunSummary, StepSummary
from runner.errors import Code
from runner.views.phrases import clipped

MOST_OF_A_KIND = 5

_WORKSPACES = ("workspace.new", "workspace.continue", "workspace.read-only")
_NOT_STRICT = "without --strict, it runs with that limit unenforced"
# For each word of a hold's `missing` that no option mends: what must be so when the run resumes.
_CONDITIONS = {
    "policy.env": "first add the key to allow.env in $BATON_HOME/config.yaml",
    "policy.network": "first set allow.network to true in $BATON_HOME/config.yaml",
    "setup": "or in a CI job without --no-setup",
    "only": "without --only, or with one that includes the step",
    "hitl": "at a terminal",
    "shard": "or in the shard's job, and then a job that merges",
    "tokens": "with --tools naming a tool that counts tokens",
    "deliver": f"a request needs {token_names()}: see `baton env set`",
    "workspace.owner": "once the driver that has the copy has released it",
    **dict.fromkeys(_WORKSPACES, "in a clone of its git repository"),
    **dict.fromkeys(("network", "isolation"), "where it can be enforced: see `baton doctor`"),
    **dict.fromkeys(("max_turns", "budget", "env"), _NOT_STRICT),
}


class NextSteps(NamedTuple):
    command: str
    remarks: tuple[str, ...] = ()


def next_commands(
    run: RunSummary, *, handed_on: bool = False, has_origin: bool = True
) -> list[NextSteps]:
    """`handed_on`: a later job continues, so nobody has to resume or push."""
    name, status = run["run"], run["status"]
    advice = [_answer(name, gate) for gate in run["gates"][:MOST_OF_A_KIND]]
    if status != "succeeded":
        failed = (s for s in run["steps"] if s["status"] == "failed" and s["driver"])
        if step := min(failed, key=lambda step: step["tolerated"], default=None):
            advice.append(NextSteps(f"baton logs {name} {_arguments(step['path'])}"))
    if status in ("failed", "cancelled"):
        advice += _again(run)
    refused = [s["path"] for s in run["steps"] if s["skip"] == "refused" and _said_no(s)]
    if status == "succeeded" and not any(each["end"] for each in (run, *run["steps"])):
        for path in refused[:MOST_OF_A_KIND]:
            advice.append(NextSteps(f"baton retry {name} {_arguments(path)}", ("asks again",)))
    if handed_on:
        return advice
    if status == "waiting":
        advice += _resume(run)
    elif status == "running":
        advice.append(NextSteps(f"baton status {name}", ("a driver is at work",)))
    elif run["unpushed"] and not refused:
        if not has_origin:
            advice.append(NextSteps("git remote add origin URL"))
        advice.append(NextSteps(f"baton resume {name} --push", ("pushes the branches",)))
    return advice


def _said_no(step: StepSummary) -> bool:
    return bool(step["answer"] and step["answer"]["choice"] == "no")


def respond_command(run: str, gate: Question) -> str:
    return f"baton respond {run} {_arguments(gate['step'], likely_answer(gate))}"


def likely_answer(gate: Question) -> str:
    return gate["default"] or gate["options"][0]


def _answer(run: str, gate: Question) -> NextSteps:
    others = ", ".join(option for option in gate["options"] if option != likely_answer(gate))
    return NextSteps(respond_command(run, gate), (f"or {clipped(others, 200)}",) if others else ())


def _anew(run: RunSummary) -> NextSteps:
    return NextSteps(f"baton run {_arguments(run['workflow'])}", ("anew, with any inputs",))


def _again(run: RunSummary) -> Iterator[NextSteps]:
    name = run["run"]
    if run["end"]:
        yield _anew(run)
        return
    interrupted = [s["path"] for s in run["steps"] if s["code"] == Code.INTERRUPTED]
    around = {path[:at] for path in interrupted for at, mark in enumerate(path) if mark in ".["}
    once = [path for path in interrupted if path not in around]
    for path in once[:MOST_OF_A_KIND]:
        warning = "it may have had its effect, so check that first"
        yield NextSteps(f"baton retry {name} {_arguments(path)} && baton resume {name}", (warning,))
    if not once:
        yield NextSteps(f"baton retry {name} && baton resume {name}")


def _resume(run: RunSummary) -> Iterator[NextSteps]:
    missing = sorted({word for held in run["held"] for word in held["missing"]})
    if run["base"]["commit"] is None and any(word in missing for word in _WORKSPACES):
        why = "a branch needs a commit to start from, and this run began with none"
        yield NextSteps("git init && git add --all && git commit -m Start", (why,))
        yield _anew(run)
        return

    def named(kind: str) -> list[str]:
        return [word.removeprefix(kind) for word in missing if word.startswith(kind)]

    for key in named("env.")[:MOST_OF_A_KIND]:
        yield NextSteps(f"baton env set {quote(key)}", (f"or give a CI job --env {key}",))
    if tools := named("tool."):
        yield NextSteps(
            "baton doctor", (f"install {', '.join(tools)}, or name another in --tools",)
        )
    command = f"baton resume {run['run']}"
    if labels := named("label."):
        command += f" --labels {quote(','.join(labels))}"
    if "deliver" in missing:
        command += " --push"
    conditions = (_CONDITIONS[word] for word in missing if word in _CONDITIONS)
    yield NextSteps(command, tuple(dict.fromkeys(conditions)))


def _arguments(*words: str) -> str:
    dashes = "-- " if any(word.startswith("-") for word in words) else ""
    return dashes + " ".join(map(quote, words))
