"""The steps that carry out a scorer, and the limits that they run under."""

from runner.agents.registry import TOOLS
from runner.driver.capabilities import DriverSettings
from runner.engine.requirements import inherited
from runner.engine.scores import judging_tool
from runner.language.config import MachineConfig
from runner.language.definition import (
    Budget,
    CommandAction,
    Network,
    PromptAction,
    Requirements,
    Scorer,
    SetupCommand,
    Step,
)
from runner.language.templates import Template
from runner.language.types import STRING, Type
from runner.scoring.subject import Subject

BUDGET = Budget(tokens=300_000)


def judge_step(
    scorer: Scorer, subject: Subject, machine: MachineConfig, settings: DriverSettings
) -> Step:
    definitions, names = subject.run.definitions, {**machine.tools, **settings.tools}
    tool = judging_tool(scorer, subject.node.step, definitions, TOOLS, names)
    custom = definitions.config.custom_tools.get(tool or "")
    # Its text is written once its folders exist.
    action = PromptAction(Template(""), None, scorer.model, False, None, None, False, tool=tool)
    label = Type("words", tuple(each.value for each in scorer.labels))
    return Step(
        *("judge", 0, (), action),
        output=Type("map", fields={"reason": STRING, "label": label}),
        workspace="read-only",
        requires=_requirements(scorer, subject),
        timeout=scorer.timeout,
        budget=scorer.budget or (None if custom and not custom.tokens else BUDGET),
    )


def check_step(scorer: Scorer, subject: Subject) -> Step:
    assert scorer.check
    labels = inherited(subject.node).requires.labels  # the tests may need what the work did
    return Step(
        *("check", 0, (), CommandAction(scorer.check)),
        workspace="read-only",
        requires=_requirements(scorer, subject)._replace(labels=labels),
        timeout=scorer.timeout,
    )


def check_setup(subject: Subject) -> SetupCommand | None:
    """Return the step's setup. It runs the agent's build files, so it gets no secret or cache."""
    setup = inherited(subject.node).setup
    return setup and setup._replace(env=(), cache=())


def _requirements(scorer: Scorer, subject: Subject) -> Requirements:
    """A scorer reads and runs what the work left, so it is confined at least as the work was."""
    required = [inherited(each).requires for each in subject.actions]
    is_confined = any(each.isolation == "sandbox" for each in required)
    limits = [each.network for each in required if each.network not in (None, True)]
    hosts = dict.fromkeys(host for each in limits if isinstance(each, tuple) for host in each)
    network: Network = (tuple(hosts) or False) if limits else None
    if scorer.isolation == "sandbox" or is_confined or subject.run.is_open_to_outsiders:
        return Requirements(network=network, isolation="sandbox", strict=True)
    return Requirements(network=network)
