"""The dry run's executor. It runs nothing, and reports success or the result given in --assume."""

from collections.abc import Sequence
from itertools import count

from runner.agents.registry import TOOLS
from runner.driver.lease_loop import LeaseLoop
from runner.driver.task import Task
from runner.engine import controls, leasing
from runner.engine.actions import HANDLERS, capabilities_for
from runner.engine.controls import Question, Response
from runner.engine.events import RunHeader
from runner.engine.messages import Capabilities, Changes, DriverProfile, Identity, Lease, StepResult
from runner.engine.node import Node
from runner.engine.reports import Receipt
from runner.engine.requirements import all_requires, required_secrets
from runner.engine.run import AssumedField
from runner.engine.transitions import failure
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.language.types import Type
from runner.language.values import UNKNOWN, Json, parse_json
from runner.store.database import Store


def profile_for_all_steps(definitions: Definitions, name: str = "") -> DriverProfile:
    """Return the profile of a driver that can take every step."""
    labels = {label for requires in all_requires(definitions) for label in requires.labels}
    can = Capabilities(
        hitl=True,
        setup=True,
        tokens=True,
        max_turns=True,
        limit_tools=True,
        limit_reads=True,
        end_turn=True,
        mcp=True,
        network=True,
        deliver=True,
        workspace=["read-only", "new", "continue"],
        isolation="sandbox",
        labels=sorted(labels),
        env=True,
        host=True,
        unattended=True,
    )
    can |= capabilities_for(HANDLERS)
    identity = Identity(kind="dry-run", machine=name, workspace="")
    return DriverProfile(identity, can, tuple(TOOLS), secrets=required_secrets(definitions))


class Simulator:
    def __init__(
        self,
        header: RunHeader,
        definitions: Definitions,
        assumed: Sequence[str],
        assumed_field: AssumedField | None = None,
    ) -> None:
        """`assumed` holds PATH=VALUE strings. Inputs missing from the header are UNKNOWN."""
        header = header.copy()
        flow = definitions.workflows[definitions.name]
        unknown = (name for name in flow.inputs if name not in flow.input_defaults)
        header["inputs"] = dict.fromkeys(unknown, UNKNOWN) | header["inputs"]
        base = header["base"]
        header["base"] = {"ref": base["ref"], "commit": base["commit"] or "0" * 40}
        self.run = controls.start(header, definitions, is_dry_run=True, assumed_field=assumed_field)
        self.run.checkout_is_base = True
        self.store = Store(self.run, lambda: header["at"])
        self.leases: dict[Node, Lease] = {}
        self._commits = count(1)
        self._assumed: dict[str, str] = {}
        self._used: set[str] = set()
        for assumption in assumed:
            path, equals, value = assumption.partition("=")
            if not (path and equals):
                raise _usage(f'--assume takes PATH=JSON or PATH=failed, not "{assumption}".')
            self._assumed[path] = value

    async def play(
        self, profile: DriverProfile, *, answers: bool = True, auto_approve: bool = False
    ) -> None:
        """Simulate every step that a driver with this profile can take, then release the run."""

        async def ask(question: Question) -> Response:
            return self.answer(question)._replace(by=profile.identity["machine"])

        asker = ask if answers else None
        await LeaseLoop(
            self.store, profile, self, workers=1, auto_approve=auto_approve, ask=asker
        ).drive()
        with self.store.change("sign off") as run:
            leasing.release_drivers(run, lambda _: True)

    def check_assumptions(self) -> None:
        for path in self._assumed.keys() - self._used:
            node = self.run.latest.get(path)
            if node is None or node.workflow:
                raise _usage(
                    f'--assume names "{path}", which is no step of this plan that runs or asks. '
                    "A step inside a workflow step goes by its whole path, as in upgrade.test."
                )

    async def execute(self, task: Task) -> None:
        lease = task.lease
        node = self.run.nodes[lease["step"], lease["pass"]]
        task.result = result = StepResult(outcome="success", tokens=0)
        if "deliver" in lease:
            result["pr_url"] = "(its request)"
            return
        self.leases[node] = lease
        if node.writes:
            result["changes"] = self.changes(lease)
        assumed = self._assumption(node)
        handler = HANDLERS[node.step.action.kind]
        if assumed == "failed":
            code = handler.failure_code
            result["outcome"], result["failure"] = "failed", failure(code, "It is assumed to fail.")
        elif assumed is None or (node.step.gate and assumed in node.step.gate.options):
            result["outputs"] = handler.dry_run_outputs
        else:
            result["outputs"] = _outputs(node, assumed)

    def new_commit(self) -> str:
        return f"{next(self._commits):040x}"

    def changes(self, lease: Lease, number: int = 1) -> Changes:
        """Make up that many commits on the branch of a step that writes."""
        workspace, commits = lease["workspace"], [self.new_commit() for _ in range(number)]
        assert workspace["branch"] and workspace["start"] and workspace["base"]["commit"]
        return {
            "branch": workspace["branch"],
            "base": workspace["base"]["commit"],
            "from": workspace["start"],
            "to": commits[-1] if commits else workspace["start"],
            "commits": commits,
        }

    async def reported(self, task: Task, receipt: Receipt) -> None:
        """Do nothing: a simulated step needs no clean-up."""

    def answer(self, question: Question) -> Response:
        """Return the assumed answer to a gate: from --assume, else yes, or UNKNOWN for a choice."""
        assumed = self._assumption(self.run.nodes[question["step"], question["pass"]])
        if assumed in question["options"]:
            return Response(assumed, channel="assumed")
        if question["kind"] == "approve":
            return Response("yes", channel="assumed")
        if assumed is not None:
            raise _usage(f'--assume: "{question["step"]}" offers {", ".join(question["options"])}.')
        return Response(UNKNOWN, channel="assumed")

    def _assumption(self, node: Node) -> str | None:
        for path in (node.path, node.step_path):
            if path in self._assumed:
                self._used.add(path)
                return self._assumed[path]
        return None


def _outputs(node: Node, text: str) -> object:
    try:
        outputs = parse_json(text)
    except ValueError as error:
        message = f'--assume {node.path}: give its outputs as JSON, or "failed": {error}.'
        raise _usage(message) from None
    return with_unknown(outputs, node.step.output)


def with_unknown(value: Json, type: Type | None) -> Json:
    """Fill in the declared fields that an assumed value leaves out, at any depth."""
    if type and isinstance(value, dict):
        given = {name: with_unknown(each, type.fields.get(name)) for name, each in value.items()}
        return dict.fromkeys(type.fields, UNKNOWN) | given
    if type and isinstance(value, list):
        return [with_unknown(each, type.element) for each in value]
    return value


def _usage(message: str) -> BatonError:
    return BatonError(Code.INVALID_USAGE, message)
