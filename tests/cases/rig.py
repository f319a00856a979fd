"""Read and play one case in memory."""

from textwrap import dedent, indent

from runner.agents.registry import TOOLS
from runner.cases.case import read_cases
from runner.cases.results import run_case
from runner.language.folder import folder_of
from runner.language.pull import pull
from tests.rigs.baton import workflow


def read(flow, case, **children):
    files = {}
    for name, body in {"flow": flow, **children}.items():
        files |= {path.removeprefix(".baton/"): text for path, text in workflow(body, name).items()}
    pulled = pull(folder_of(files), {}, built_in_tools=TOOLS)
    pulled.pin("flow")
    text = "workflow: flow\ncases:\n  - name: it\n" + indent(dedent(case).strip("\n"), "    ")
    return read_cases(text, "t.yaml", pulled.pin)


def play(flow, case, **children):
    file = read(flow, case, **children)
    assert file.diagnostics == []
    return run_case(file.cases[0], file.definitions)


def expects(*expressions):
    return "\nexpect:\n" + "".join(f"  - |-\n    {each}\n" for each in expressions)


def holds(flow, given, *expressions, **children):
    """Assert that each expression is true, and that its opposite is reported as false."""
    given = dedent(given).strip("\n")
    result = play(flow, given + expects(*expressions), **children)
    assert result.status == "passed", result.failures
    opposite = play(flow, given + expects(*(f"!({each})" for each in expressions)), **children)
    assert [each.message for each in opposite.failures] == ["It is false."] * len(expressions)


def failure(flow, given, *expressions, **children):
    result = play(flow, dedent(given).strip("\n") + expects(*expressions), **children)
    assert result.status == "failed"
    [found] = result.failures
    return found
