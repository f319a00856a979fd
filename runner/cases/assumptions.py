"""A case's `assume`: reads it, and finds the assumption for each pass of a step."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from runner.cases.paths import StepPath, find_step, path_of
from runner.cases.yaml_values import is_map, is_null, typed
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.spending import MAX_AMOUNT
from runner.errors import Code
from runner.language.definition import Definitions, Step, WaitAction
from runner.language.diagnostics import DiagnosticCode, SourceLocation, is_similar
from runner.language.event import CONDITIONS
from runner.language.expression_checks import FIXED_TYPES
from runner.language.types import BOOLEAN, JSON, NUMBER, STRING, Type
from runner.language.values import UNKNOWN, Json, Scalar

MAX_COMMITS = 100
STOPS = ("failed", "timeout", "cancelled")
OUTCOMES = ("success", *STOPS, "waiting")


class Assumption(NamedTuple):
    """What one pass of a step is assumed to do. The fields are the keys of the long form."""

    outcome: str = "success"
    outputs: Json = UNKNOWN
    choice: str | None = None
    note: str | None = None
    code: str | None = None
    message: str | None = None
    log: str | None = None
    commits: int = 1
    delivery: str = "success"
    limit: str | None = None
    tokens: int = 0
    usd: float = 0
    slow: bool = False

    @property
    def covers_all_items(self) -> bool:
        """Whether it stops a fan-out as one, as the step's own limits and a cancel do."""
        return self.outcome in ("timeout", "cancelled") or self.code == Code.BUDGET_EXCEEDED


class Entry(NamedTuple):
    """One key of `assume`."""

    location: SourceLocation
    written: str
    passes: list[Assumption]  # the last one repeats


Entries = Mapping[StepPath, Entry]

_TYPES = {
    "outcome": Type("words", OUTCOMES),
    **dict.fromkeys(("note", "code", "message", "log"), STRING),
    **dict.fromkeys(("commits", "tokens", "usd"), NUMBER),
    "delivery": Type("words", (*OUTCOMES, "nothing")),
    "limit": FIXED_TYPES["limit"],
    "slow": BOOLEAN,
}
_LONG_KEYS = (*Assumption._fields, "passes")
_CODES = tuple(code.value for code in Code)
_INVALID = DiagnosticCode.INVALID_VALUE


def read_assumptions(location: SourceLocation, definitions: Definitions) -> Entries:
    entries: dict[StepPath, Entry] = {}
    for key in location.value if is_map(location, "{ fix.test: failed }") else ():
        try:
            path, steps = find_step(definitions, key)
        except ValueError as error:
            location.at(key).error(DiagnosticCode.INVALID_READ, str(error))
            continue
        if path in entries:
            message = f"is the same step as {entries[path].written}; remove one of the two"
            location.at(key).error(DiagnosticCode.DUPLICATE_KEY, message)
        reader = _Reader(definitions, steps, is_item=bool(steps[1:]) and key.endswith("]"))
        entries[path] = Entry(location.at(key), key, reader.passes(location.at(key)))
    return entries


def is_long_form(value: Json, output: Type | None) -> bool:
    """Tell a map of Baton's own keys from a step's outputs, which may have the same names."""
    if not isinstance(value, dict):
        return False
    own = value.keys() & _LONG_KEYS
    if output and output.kind != "json":
        return bool(own - output.fields.keys())
    is_marked = any(_is_typo(key, ("outcome", "outputs", "passes")) for key in value)
    return is_marked or (bool(own) and own == value.keys())


class _Reader:
    """Reads what is assumed of the last of `steps`."""

    def __init__(self, definitions: Definitions, steps: list[Step], *, is_item: bool) -> None:
        self._definitions, self._steps, self._step = definitions, steps, steps[-1]
        self._gate = None if is_item else self._step.gate
        self._runs = self._step.action.is_leased
        self._is_workflow = definitions.child_of(self._step) is not None

    def passes(self, location: SourceLocation) -> list[Assumption]:
        if not (self._runs or self._is_workflow or self._gate):
            location.error(_INVALID, "runs and asks nothing, so there is nothing to assume of it")
            return []
        if not (is_long_form(location.value, self._step.output) and "passes" in location.value):
            return [self._one(location)]
        listed = location.at("passes")
        for key in location.value.keys() - {"passes"}:
            message = "cannot stand beside `passes`; move it into each pass"
            location.at(key).error(DiagnosticCode.MISPLACED_KEY, message)
        if not (isinstance(listed.value, list) and listed.value):
            listed.error(_INVALID, "must list one pass or more, as in [failed, success]")
            return []
        return [self._one(listed.at(index)) for index in range(len(listed.value))]

    def _one(self, location: SourceLocation) -> Assumption:
        given, output = location.value, self._step.output
        options = self._gate.options if self._gate else ()
        if is_long_form(given, output):
            return self._long_form(location)
        if given in options:
            return Assumption(choice=str(given))
        if given in OUTCOMES:
            return Assumption(outcome=given)
        is_word = isinstance(given, str) and not (output and output.kind not in ("map", "list"))
        if is_null(given) or is_word or (isinstance(given, str) and _is_typo(given, OUTCOMES)):
            words = [*options, *OUTCOMES]
            hint = location.suggest("" if isinstance(given, Scalar) else given or "", words)
            location.error(_INVALID, f"is not an outcome, an answer or a map of outputs{hint}")
            return Assumption()
        if problem := self._unfit("outputs", given):
            location.error(_INVALID, problem)
            return Assumption()
        return Assumption(outputs=self._outputs(location))

    def _long_form(self, location: SourceLocation) -> Assumption:
        output, fields = self._step.output, {}
        for key in location.value:
            at = location.at(key)
            if key not in Assumption._fields:
                hint = "put the step's outputs under `outputs`"
                if key == "passes" or (output and key in output.fields):
                    hint = (
                        "; list each pass in the outer `passes`" if key == "passes" else f"; {hint}"
                    )
                else:
                    hint = at.suggest(key, _LONG_KEYS, hint)
                at.error(DiagnosticCode.UNKNOWN_KEY, f"is not a known key{hint}")
            elif problem := self._unfit(key, location.value):
                hint = f". If it is an output, write `outputs: {{ {key}: … }}`"
                is_open = self._runs and output is None
                at.error(DiagnosticCode.MISPLACED_KEY, problem + hint * is_open)
            elif (value := self._value(key, at)) is not UNKNOWN:
                fields[key] = value
        return Assumption(**fields)

    def _unfit(self, key: str, given: Json) -> str | None:
        """Return why that key has no meaning for the step, if it has none."""
        step = self._step
        if key in ("choice", "note") and not self._gate:
            return "goes with `approve` or `choose`, which the step lacks; remove it"
        if key in ("outputs", "log", "commits", "tokens", "usd") and not self._runs:
            if flow := self._definitions.child_of(step):
                inner = ".".join([*(s.id for s in self._steps[1:]), next(iter(flow.steps))])
                return f"a workflow's results come from its steps; assume those, as in {inner}"
            return "the step only asks, so give its answer or an outcome"
        if key in ("code", "message") and "failed" not in map(given.get, ("outcome", "delivery")):
            return "goes with `outcome: failed`; add that"
        if key in ("tokens", "usd") and not is_prompt(step):
            return "only a prompt spends; remove it"
        if key == "delivery" and not step.deliver:
            return "goes with `deliver`, which the step lacks; remove it"
        may_end = step.ends_turn or (is_prompt(step) and any(s.ends_turn for s in self._steps))
        if key == "limit" and not may_end:
            return "goes with `on_limit`, which the step lacks; assume `timeout` or a failure"
        return None

    def _value(self, key: str, location: SourceLocation) -> Json:
        if key == "outputs":
            return self._outputs(location)
        if key == "choice":
            assert self._gate
            return typed(location, Type("words", self._gate.options))
        value = typed(location, _TYPES[key])
        if value is UNKNOWN:
            return value
        if _TYPES[key] == NUMBER:
            most = MAX_COMMITS if key == "commits" else MAX_AMOUNT
            if not 0 <= value <= most or (key != "usd" and not isinstance(value, int)):
                kind = "a number" if key == "usd" else "a whole number"
                location.error(_INVALID, f"must be {kind} from 0 to {most:,}")
        # A custom tool may fail with a code of its own.
        elif key == "code" and value not in _CODES and (not self._runs or _is_typo(value, _CODES)):
            hint = location.suggest(value, _CODES, "use one such as budget_exceeded")
            location.error(_INVALID, f"is not an error code{hint}")
        return value

    def _outputs(self, location: SourceLocation) -> Json:
        outputs, action = typed(location, self._step.output or JSON), self._step.action
        if isinstance(action, WaitAction) and isinstance(outputs, dict):
            reason = outputs["reason"]
            if reason in CONDITIONS and reason not in action.conditions:
                message = f"can never be {reason}, which is not in the step's `for`; correct one"
                location.at("reason").error(_INVALID, message)
        return outputs


def _is_typo(word: str, known: tuple[str, ...]) -> bool:
    return any(is_similar(word[:80], each) for each in known)


class AssumptionFinder:
    """Gives out a case's assumptions, and knows which were used."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._turns: Counter[str] = Counter()  # by a node's path
        self._used: dict[StepPath, int] = {}  # how many of an entry's passes
        # Which parts of a path have an index, with the most exact first.
        masks: dict[tuple[str, ...], set[tuple[bool, ...]]] = {}
        for path in entries:
            masks.setdefault(path.ids, set()).add(tuple(i is not None for i in path.indexes))
        self._masks = {
            ids: sorted(own, key=lambda mask: (sum(mask), mask[::-1]), reverse=True)
            for ids, own in masks.items()
        }

    def take(self, node: Node) -> Assumption | None:
        """Return the assumption for a pass that runs or asks. Call it once for each."""
        turn = self._turns[node.path]
        self._turns[node.path] += 1
        for path in self._matches(path_of(node)):
            passes = self._entries[path].passes
            found = passes[min(turn, len(passes) - 1)]
            is_for_all = node.step.for_each and path.indexes[-1] is None and found.covers_all_items
            if is_for_all and not node.is_fan_out:
                continue
            if node.is_fan_out and not is_for_all:
                found = Assumption(choice=found.choice, note=found.note)
                if found == Assumption():
                    return None
            self._used[path] = max(self._used.get(path, 0), turn + 1)
            return found
        return None

    def _matches(self, own: StepPath) -> Iterator[StepPath]:
        for mask in self._masks.get(own.ids, ()):
            pairs = zip(own.indexes, mask, strict=True)
            path = StepPath(own.ids, tuple(index if kept else None for index, kept in pairs))
            if path in self._entries:
                yield path

    def unused(self) -> Iterator[tuple[Entry, int]]:
        """Yield the entries with passes left over, and how many of their passes were used."""
        for path, entry in self._entries.items():
            if (used := self._used.get(path, 0)) < len(entry.passes):
                yield entry, used


Assume = Callable[[Node], Assumption | None]


def default_for(node: Node, assumed: Mapping[Node, Assumption | None]) -> Assumption:
    """A step with no assumption succeeds, unless it is where a workflow is assumed to stop."""
    for each in list(node.lineage())[1:]:
        if (own := assumed.get(each)) and (own.outcome != "success" or own.limit):
            return Assumption(outcome="waiting")
        if each.is_finally:  # it runs once the run has stopped
            break
    return Assumption()


def codes_in(entries: Entries) -> set[str]:
    return {each.code for entry in entries.values() for each in entry.passes if each.code}
