"""Small workflows for the language's tests."""

from runner.agents import registry
from runner.language.folder import folder_of
from runner.language.pull import pull

SCORER = "---\nlabels: [{value: a, score: 1}, {value: b, score: 0}]\npassingScore: 1\n---\nJudge."


def workflow(steps, header="", name="w"):
    """Return a workflow file with one line of flow YAML per step, from line 5 if no header."""
    lines = ["schemaVersion: v1alpha1", f"name: {name}", "description: A test.", header, "steps:"]
    return "\n".join([*filter(None, lines), *(f"  - {{{step}}}" for step in steps), ""])


def pull_folder(folder, kept=(), mapped_agents=()):
    return pull(folder, dict(kept), mapped_agents, registry.TOOLS)


def pull_workflow(text, others=(), kept=()):
    return pull_folder(folder_of({"workflows/w.yaml": text, **dict(others)}), kept)


def errors(text, others=()):
    return [each for each in pull_workflow(text, others).diagnostics if each.severity == "error"]


def compiled(text, others=()):
    return pull_workflow(text, others).pin("w").workflows["w"]


class FakeScope:
    """An expression scope backed by plain values."""

    def __init__(self, **roots):
        self.roots = roots

    def root(self, name):
        return self.roots.get(name)

    def step(self, step_id, field):
        return self.roots["steps"].get(step_id, {}).get(field)
