"""The reference page of a job's inputs and outputs."""

import re
from typing import Any

from generate.text import listed, page, table
from generate.wrappers import OUTPUTS, as_text, default, description
from providers.output_files import dotenv_name
from runner.ci.input_types import JobInput
from runner.ci.inputs import all_inputs, inputs_of
from runner.cli.ci_options import flag

_FORGES = {"github": "GitHub", "gitlab": "GitLab"}

_INTRODUCTION = """
# Job inputs and outputs

Give inputs under `with` in the Action's step, or under `inputs` in the include of the GitLab
template. All are optional. A switch is `true` or `false`, and a list has commas between its words.
On GitLab, write switches and numbers without quotes. A step that needs something which the job does
not declare is held for another job.

The Option column gives the same setting for `baton ci`, which takes the workflow as its argument.
It also reads each option from a variable, such as `BATON_INPUT_MAX_DURATION` for `max-duration`.
[Commands and options](options.md#baton-ci) links options to their full rules, and has those that
the Action and the GitLab job set themselves.
"""

_EXPANSION = """
### Variables in GitLab inputs

{always} always expand variables.
`expand-variables` turns that on for the inputs that it lists. Other text is taken as it is written.

Give free text as `input: NAME=$VARIABLE`, which is one input whatever the variable holds. In
`inputs` the value becomes part of the YAML, and a line of `input` that is only `$VARIABLE` is read
as lines of `NAME=VALUE`. GitLab itself expands `$5`, `$name` and `%NAME%` in a pipeline variable
before Baton sees it, so type `$$` for a dollar sign, or pass a pipeline input with
`expand-variables` off: `note: $[[ inputs.note ]]`.
"""

_ABOUT_OUTPUTS = r"""
Outputs are set when a run fails too, but not when the job is refused before it has a run. The
status is `skipped` on [a commit that the workflow itself made](ci.md#a-workflows-own-commits), and
`end` is empty unless the run reached an [end](language.md#ends). A run with a
[refused approval](language.md#refusals) still succeeds, so a job of your own that ships must check
`refused` too. An agent may have written what is in `outputs`, so give it to a script through an
environment variable.

### On GitHub

Read one of the workflow's outputs as `fromJSON(steps.baton.outputs.outputs).version`.

Each step's output is a folded group in the log, and the job's summary has the graph, commit ranges
and tokens. The handoff is the artifact `baton-JOB-ATTEMPT-…`, which also has the run as `page.html`
unless it is encrypted. The Action downloads every artifact named `baton-*`, so give your own
artifacts other names.

### On GitLab

Later jobs get the outputs as variables, through a dotenv report. GitLab allows 5,000 bytes in all,
so the longest may be left out, with a warning. `rules` cannot read them. GitLab would expand
`$NAME` and `%NAME%` in a value, so the JSON has [escapes](platforms.md#untrusted-text) such as
`\u0024` for those signs. Read it with a JSON parser, such as `jq`.

Each step's output is a collapsed section of the log. The artifact's folder,
`.baton-state/baton-JOB_ID/`, also has the run as `summary.md` and `page.html`, unless it is
encrypted.
"""


def render(_: str) -> str:
    rows = all_inputs().values()
    blocks = ["## Inputs on every forge", _inputs([row for row in rows if row.forges is None])]
    for forge, title in _FORGES.items():
        own = [row for row in rows if forge in (row.forges or ())]
        blocks += [f"## More inputs on {title}", _inputs(own)]
    always = [f"`{name}`" for name, row in inputs_of("gitlab").items() if row.expand == "always"]
    outputs = [(f"`{name}`", f"`{dotenv_name(name)}`", text) for name, text in OUTPUTS.items()]
    return page(
        "runner/ci/inputs.py and generate/job_inputs_page.py",
        _INTRODUCTION,
        *blocks,
        _EXPANSION.format(always=listed(always)),
        "## Outputs",
        table(("On GitHub", "On GitLab", "Value"), outputs),
        _ABOUT_OUTPUTS,
    )


def _inputs(rows: list[JobInput[Any]]) -> str:
    """Render a table of inputs, with an Option column only if some input has an option."""
    start = 0 if any(row.group for row in rows) else 1
    headings = ("Input", *("Option", "Default", "Meaning")[start:])
    return table(headings, [(f"`{row.name}`", *_cells(row)[start:]) for row in rows])


def _cells(row: JobInput[Any]) -> tuple[str, str, str]:
    option = f"`{flag(row)} {row.metavar}`" if row.metavar else f"`{flag(row)}`"
    option += ", repeatable" if row.repeatable else ""
    defaults = [_code(row.default)]
    defaults += [f"{_code(default(row, f))} on {_FORGES[f]}" for f in row.forge_defaults]
    meaning = [description(row), row.details]
    meaning += [f"One of {listed([_code(each) for each in row.choices])}."] if row.choices else []
    meaning += [f"On {_FORGES[forge]}: {note}" for forge, note in sorted(row.forge_notes.items())]
    # Outside code, Markdown would take the text between two dollar signs as a formula.
    text = re.sub(r"(?<!`)\$[\w$]+", r"`\g<0>`", " ".join(filter(None, meaning)))
    return option if row.group else "", ", ".join(filter(None, defaults)), text


def _code(value: object) -> str:
    """Format a value as code. A list gives "", since the description explains its default."""
    return "" if value in (None, "") or isinstance(value, list) else f"`{as_text(value)}`"
