"""docs/reference/protocol.md shows a session that really works, and describes every field."""

import json
import re
import shlex
from pathlib import Path

import pytest

from runner.conformance.scenarios import SCENARIOS
from runner.engine import messages, reports
from tests.protocol.terminal import baton
from tests.rigs.repos import git, seeded_repo

PAGE = (Path(__file__).parents[2] / "docs/reference/protocol.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def fits(shown, found, names):
    """Compare a reply with the page's. `<name>` matches one value throughout, and `…` any."""
    if isinstance(shown, dict):
        same_keys = isinstance(found, dict) and shown.keys() == found.keys()
        return same_keys and all(fits(shown[key], found[key], names) for key in shown)
    if isinstance(shown, list):
        return len(shown) == len(found) and all(map(fits, shown, found, [names] * len(shown)))
    if isinstance(shown, str) and re.fullmatch(r"<\w+>", shown):
        return names.setdefault(shown, found) == found
    return shown == "…" or json.loads(filled(json.dumps(shown), names)) == found


def filled(text, names):
    return re.sub(r"<\w+>", lambda name: names[name[0]], text)


def test_protocol_page_session_gives_the_replies_shown(tmp_path, monkeypatch):
    (workflow,) = blocks("yaml")
    monkeypatch.chdir(repo := seeded_repo(tmp_path, {".baton/workflows/tidy.yaml": workflow}))
    names = {"<base>": git(repo, "rev-parse", "HEAD"), "<commit>": "c0ffee"}
    calls = re.findall(
        r"^\$ baton (.*?)\n(\{.*?)(?=^\$|\Z)", "".join(blocks("console")), re.S | re.M
    )
    assert len(calls) == PAGE.count("\n$ baton ") > 5
    for command, shown in calls:
        found = baton(*shlex.split(filled(command, names)))
        assert fits(json.loads(shown), found, names), (command, found)


@pytest.mark.parametrize(
    "shape",
    [
        messages.Capabilities,
        messages.NextRequest,
        messages.Report,
        reports.Receipt,
        messages.Lease,
        messages.WorkspaceSpec,
        messages.Changes,
        messages.DeliverySpec,
    ],
)
def test_protocol_page_describes_every_message_field(shape):
    assert [name for name in shape.__annotations__ if f"`{name}`" not in PAGE] == []


def test_protocol_page_describes_every_conformance_scenario():
    assert [each.name for each in SCENARIOS if f"| `{each.name}` |" not in PAGE] == []
