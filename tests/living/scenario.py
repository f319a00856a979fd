"""What a seed selects: the forge, the workflows, what people do, and how often things go wrong."""

from random import Random
from typing import NamedTuple

from tests.rigs.baton import workflow

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
UP_TO = 14 * DAY
SHARED = "shared.txt"  # both the pull request and its target change it

_HEAD = """
on: { comment: "*" }
defaults: { requires: { isolation: none } }
"""
_WAIT = "{ for: [checks_failed, feedback, conflict], up_to: 14d }"
_IS_NEWS = " || ".join(
    f"steps.news.outputs.reason == '{reason}'"
    for reason in ("checks_failed", "feedback", "conflict")
)
_ASK = "<news>asked {{ event.text }}</news>"
_NEWS = "<news>{}</news>".format(
    " ".join(
        f"{{{{ steps.news.outputs.{name} }}}}"
        for name in ("reason", "failures", "threads", "comments")
    )
)
SHAPES = {
    # A step opens the pull request, and a later one loops back to the wait.
    "steps": f"""
steps:
  - {{ id: change, workspace: new, prompt: "{_ASK}", deliver: {{ push_to_pr: true }} }}
  - {{ id: news, needs: change, wait: {_WAIT} }}
  - id: address
    needs: news
    if: {_IS_NEWS}
    workspace: new
    session: {{ from: change }}
    prompt: "{_NEWS}"
    deliver: push
    loop: {{ back_to: news, max_iterations: 40 }}
""",
    # The whole workflow loops and answers its reviewers, as the `fix` recipe does.
    "rounds": f"""
loop: {{ max_iterations: 40, while: "{_IS_NEWS}" }}
steps:
  - id: change
    workspace: new
    deliver: {{ push_to_pr: true }}
    workflow:
      outputs: {{ update: steps.address.outputs }}
      steps:
        - {{ id: edit, if: "!steps.news.outputs", prompt: "{_ASK}", session: thread }}
        - id: address
          needs: edit
          if: always() && steps.edit.outcome == 'skipped'
          prompt: "{_NEWS}"
          session: {{ from: edit }}
          output: {{ replies: [{{ thread: string, body: string }}] }}
  - id: reply
    needs: change
    if: steps.change.outcome == 'success' && steps.change.outputs.update
    post:
      to: "{{{{ steps.news.outputs.number }}}}"
      comment: Done.
      replies: "{{{{ steps.change.outputs.update.replies }}}}"
  - {{ id: news, needs: [change, reply], wait: {_WAIT} }}
""",
}
# Each always has something to push, so two of them would start each other without end.
_PUSHER = """
on: { pull_request: [opened, updated] }
defaults: { requires: { isolation: none } }
steps:
  - { id: tidy, workspace: new, prompt: "<news>tidy</news>", deliver: push }
"""
_CONFIG = """
tools: { default: scripted }
custom_tools: { scripted: { command: scripted-agent } }
"""
_ACTS = {
    "command": 4,
    "review": 4,
    "reply": 3,
    "chat": 1,
    "reader": 2,
    "push": 2,
    "force_push": 1,
    "checks_fail": 3,
    "checks_pass": 1,
    "old_checks_fail": 2,
    "target_moves": 1,
    "target_conflicts": 2,
    "poll": 1,
    "settle": 1,
}


class Act(NamedTuple):
    name: str  # a method of `People`, or "settle"
    after: float  # seconds since the last act


class FaultRates(NamedTuple):
    """The chance for each event, or with `kill` for each call of a job's."""

    drop: float = 0
    double: float = 0
    delay: float = 0
    kill: float = 0
    quota: float = 0  # for each prompt


class Scenario(NamedTuple):
    forge: str
    shape: str
    acts: tuple[Act, ...]
    ending: Act  # "merge", "close", "delete" or "leave"
    rates: FaultRates = FaultRates()
    pushers: tuple[str, ...] = ()  # workflows that push on `pull_request` events
    is_personal: bool = False  # Baton has a writer's token, and not a bot's
    fatal_calls: tuple[int, ...] = ()  # calls of the agent during which its job is surely killed
    loses_first_look: bool = False  # the job that opens the pull request is killed right then

    @property
    def files(self) -> dict[str, str]:
        files = {SHARED: "start\n", ".baton/config.yaml": _CONFIG}
        files |= workflow(_HEAD + SHAPES[self.shape])
        for name in self.pushers:
            files |= workflow(_PUSHER, name)
        return files

    @property
    def features(self) -> list[str]:
        pushers = [" and ".join(self.pushers)] if self.pushers else []
        token = ["a person's token"] * self.is_personal
        return [self.forge, self.shape, *pushers, *token, self.ending.name]


def draw_scenario(seed: int) -> Scenario:
    random = Random(f"scenario {seed}")

    def pause() -> float:
        """Mostly so short that the act meets the jobs that the last one started."""
        return random.uniform(0, random.choice((5, 60, 150, 150, 20 * MINUTE)))

    pushers = random.choices([(), ("tidy",), ("tidy", "polish")], (17, 1, 2))[0]
    count = random.randint(1, 2) if pushers else random.randint(3, 7)
    names = random.choices(list(_ACTS), list(_ACTS.values()), k=count)
    names += ["settle"] * (random.random() < 0.75)
    ending = random.choices(("merge", "close", "delete", "leave"), (4, 2, 1, 1))[0]
    rates = FaultRates(
        drop=random.choice((0, 0.15, 0.4)),
        double=random.choice((0, 0.2, 0.4)),
        delay=random.choice((0, 0.2, 0.5)),
        kill=random.choice((0, 0.005, 0.01, 0.02)),
        quota=random.choice((0, 0, 0, 0.3)),
    )
    forge, shape = random.choice(("github", "gitlab")), random.choice(list(SHAPES))
    acts = tuple(Act(name, pause()) for name in names)
    last, is_personal = Act(ending, pause()), random.random() < 0.25
    # No run follows the pull request then, so a `/baton TEXT` starts a second one.
    if loses_first_look := random.random() < 0.15:
        others = (act for act in acts if act.name != "force_push")  # it can fail the delivery
        acts = (Act("command", pause()), *others)
    return Scenario(forge, shape, acts, last, rates, pushers, is_personal, (), loses_first_look)
