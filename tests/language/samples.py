"""Small workflows for the language's tests."""

from runner.agents import registry
from runner.language.folder import folder_of
from runner.language.pull import pull


def workflow(steps, header="", name="w"):
    """A file with those steps, each one line of flow YAML. With no header, the first is line 5."""
    lines = ["schemaVersion: v1alpha1", f"name: {name}", "description: A test.", header, "steps:"]
    return "\n".join([*filter(None, lines), *(f"  - {{{step}}}" for step in steps), ""])


def pulled(text, others=(), kept=()):
    return pull(
        folder_of({"workflows/w.yaml": text, **dict(others)}),
        dict(kept),
        built_in_tools=registry.TOOLS,
    )


def errors(text, others=()):
    return [each for each in pulled(text, others).diagnostics if each.severity == "error"]


def loaded(text, others=()):
    return pulled(text, others).pin("w").workflows["w"]


class Values:
    """A scope that is given as plain values."""

    def __init__(self, **roots):
        self.roots = roots

    def root(self, name):
        return self.roots.get(name)

    def step(self, step_id, field):
        return self.roots["steps"].get(step_id, {}).get(field)
