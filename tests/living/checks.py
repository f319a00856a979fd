"""Judge a trial from outside: by what people wrote, the agent was given, and origin has.

A call of the agent has *landed* if its file is in a commit that was the pull request's head.
Each problem starts with the name of the check that found it.
"""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise

from runner.errors import Code, Exit
from tests.living.agent import AgentCall
from tests.living.jobs import SimulatedJob
from tests.living.people import People
from tests.living.world import LivingWorld

MAX_CHAIN = 3  # runs that start each other, with no person's act between them


class Judge:
    def __init__(self, world: LivingWorld, people: People) -> None:
        self._world, self._people, self._pieces = world, people, people.pieces
        self._files = cache(lambda commit: set(world.origin.entries(commit)))

    def landed(self) -> list[AgentCall]:
        request = self._world.request
        files = set().union(*map(self._files, request.heads if request else ()))
        return [call for call in self._world.agent.calls if call.file in files]

    def waiting(self) -> Iterator[str]:
        """Name what a run should have seen to. Call it when no job runs."""
        world, request = self._world, self._world.request
        if not request:
            yield "there is no pull request"
        elif not request.open:
            yield from self.unfinished()
        else:
            handled = {token for call in self.landed() for token in call.tokens}
            for token, (kind, place) in self._pieces.items():
                is_due = kind == "feedback" or (kind, place) == ("failure", request.commit)
                if is_due and token not in handled:
                    yield f"the {kind} {token} is not handled"
            if world.origin.conflicts(request.commit, world.origin.tip("main")):
                yield "the conflict is not resolved"

    def unfinished(self) -> Iterator[str]:
        """A run with no `wait` is left to people once its job is killed."""
        for run in self._world.origin.runs():
            if not run.has_ended and (run.workflow == "flow" or not self._world.counts["kill"]):
                yield f"{run.id} is {run.status}"

    def problems(self) -> Iterator[str]:
        yield from self._errors()
        yield from self._repeats()
        yield from self._needless_calls()
        if self._world.request:
            yield from self._long_chains()
            yield from self._damage()

    def _repeats(self) -> Iterator[str]:
        """Only the run that lost a call, to a kill or a quota, may be given its news again."""
        calls, landed = self._world.agent.calls, self.landed()
        hit = {job.pipeline.id for job in self._world.jobs if job.is_killed}
        for at, call in enumerate(calls):
            for earlier in calls[:at]:
                was_lost = earlier.met_quota or earlier.job.pipeline.id in hit
                if not (was_lost and earlier.run == call.run and earlier not in landed):
                    for token in sorted(self._news(call, earlier) & earlier.tokens):
                        yield f"once: calls {earlier.number} and {call.number} both got {token}"

    def _news(self, call: AgentCall, earlier: AgentCall) -> set[str]:
        """Leave out the comments that come along with another in their review thread."""
        pieces = self._pieces
        replies = (pieces[token] for token in call.tokens - earlier.tokens)
        threads = {each.place for each in replies if each.kind == "feedback" and each.place}
        if call.run != earlier.run:  # an older run may take its comment after a newer one's reply
            sizes = Counter(each.place for each in pieces.values() if each.kind == "feedback")
            threads |= {place for place, size in sizes.items() if place and size > 1}
        due = (token for token in call.tokens if pieces[token].kind in ("feedback", "failure"))
        return {token for token in due if pieces[token].place not in threads}

    def _needless_calls(self) -> Iterator[str]:
        wanted = {"asked": "feedback", "feedback": "feedback", "checks_failed": "failure"}
        for call in self._world.agent.calls:
            given = [self._pieces[token] for token in call.tokens]
            threads = {each.place for each in given if each.kind == "feedback" and each.place}
            kinds = {each.kind for each in given if each.place not in threads}
            kinds |= {"feedback"} if threads else set()
            if kinds != {wanted.get(call.reason)} - {None}:
                yield f"needless: call {call.number}, for {call.reason}, got {sorted(kinds)}"
        resolved = sum(call.reason == "conflict" for call in self.landed())
        causes = sum(act.name == "target_conflicts" for act in self._world.scenario.acts)
        if resolved > causes:
            yield f"needless: {resolved} conflicts were resolved, and the target made {causes}"

    def _long_chains(self) -> Iterator[str]:
        """A commit by anyone else starts one chain for each workflow that pushes."""
        heads, limit = self._world.request.heads, MAX_CHAIN * len(self._world.scenario.pushers)
        pushed = {call.file for call in self._world.agent.calls if call.reason == "tidy"}
        added = (self._files(b) - self._files(a) for a, b in pairwise(heads))
        for is_chain, group in groupby(added, lambda files: bool(files & pushed)):
            if is_chain and (length := len(list(group))) > limit:
                yield f"endless: {length} runs in a row started each other"

    def _damage(self) -> Iterator[str]:
        forge, request = self._world.forge, self._world.request
        if len(forge.requests) > 1:
            yield f"damage: there are {len(forge.requests)} pull requests"
        kept = [*self._people.files, *(call.file for call in self.landed())]
        lost = sorted(set(kept) - self._files(request.commit))
        yield from (f"damage: the pull request has lost {name}" for name in lost)
        markers = Counter(
            (each.kind, each.number, each.body.partition("-->")[0])
            for each in forge.comments
            if each.author == forge.login and each.body.startswith("<!--")
        )
        yield from (f"damage: {n} comments have {key}" for key, n in markers.items() if n > 1)

    def _errors(self) -> Iterator[str]:
        world = self._world
        for job in world.jobs:
            if job.status == Exit.REFUSED and not self._may_stop(job):
                yield f"error: {job} stopped: {job.outcome}"
        is_expected = {
            Code.INTERRUPTED: any(job.is_killed for job in world.jobs),
            Code.POST_FAILED: world.request and world.request.gone,
        }
        for run in world.origin.runs():
            for code, message in run.failures:
                if not (is_expected.get(code) or run.status == "cancelled"):
                    yield f"error: a step of {run.id} failed with {code}: {message}"

    def _may_stop(self, job: SimulatedJob) -> bool:
        """A newer run may replace the job's, or its event may be about a thread that is deleted."""
        world, code = self._world, json.loads(job.out)["error"]["code"]
        if code == Code.CLAIM_LOST:
            return job.arguments[1] in world.scenario.pushers
        return code == Code.READ_FAILED and bool(world.request and world.request.gone)
