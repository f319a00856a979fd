"""The conformance scenarios: the workflows that a driver must run, and the expected results."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

SECRET = "CONFORMANCE_KEY"
TEXT = "x\"; $(touch pwned) 'é' $HOME"  # also in text.txt, for a step to compare
FORGE = "CONFORMANCE_FORGE"  # a folder that stands in for the forge: see the protocol's reference
ISSUE = {
    "number": 7,
    "kind": "issue",
    "title": TEXT,
    "body": "It breaks.",
    "author": "reporter",
    "labels": ["bug"],
    "url": "https://forge.invalid/7",
    "state": "open",
    "comments": [],
}
LATE_REF = "refs/late"  # created only by a step that outlives its timeout


class Scenario(NamedTuple):
    name: str
    shows: str
    steps: str  # YAML
    states: Mapping[str, str]  # path -> its failure's code, or else its status
    outputs: Mapping[str, Any] = {}
    ranges: Mapping[str, list[str]] = {}  # path -> the files that its commit range changes
    optional: bool = False  # a driver may decline it by omitting a capability from `can`
    dirties_checkout: bool = False
    posts: Sequence[Mapping[str, Any]] = ()  # what must reach the forge, in order


SCENARIOS = (
    Scenario(
        "commands",
        "gives commands their variables as text, and reports their outputs",
        """
        - id: file
          command: |
            test "$TEXT" = "$(cat text.txt)"
            test -n "$BATON_RUN" && test -n "$BATON_ATTEMPT" || exit 1
            echo noise
            printf '{"step": "%s"}' "$BATON_STEP" > "$BATON_OUTPUT"
          env: { TEXT: "{{ inputs.text }}" }
        - id: printed
          needs: [file]
          command: |
            printf '{"pass": %s}' "$BATON_PASS"
          loop: { back_to: printed, max_iterations: 2, while: steps.printed.outputs.pass == 1 }
        """,
        states={"file": "succeeded", "printed": "succeeded"},
        outputs={"file": {"step": "file"}, "printed": {"pass": 2}},
    ),
    Scenario(
        "failure",
        "stops a command at its first error, and goes on with the run",
        """
        - { id: breaks, command: "false; true" }
        - { id: later, needs: [breaks], command: "true" }
        - { id: other, needs: [], command: "true" }
        """,
        states={"breaks": "command_failed", "later": "skipped", "other": "succeeded"},
    ),
    Scenario(
        "read-only",
        "fails a step that changes the checkout, and leaves the change there",
        "[{ id: writes, command: touch stray.txt }]",
        states={"writes": "read_only_dirty"},
        dirties_checkout=True,
    ),
    Scenario(
        "deadline",
        "stops a step whose time is up, and goes on with the run",
        f"""
        - {{ id: slow, timeout: 500ms, command: sleep 8; git update-ref {LATE_REF} HEAD }}
        - {{ id: after, needs: [slow], if: always(), command: "true" }}
        """,
        states={"slow": "timeout", "after": "succeeded"},
    ),
    Scenario(
        "gate",
        "leaves a required approval to a person",
        """
        - { id: release, approve: { message: "Release?", required: true }, command: "true" }
        - { id: other, needs: [], command: "true" }
        """,
        states={"release": "waiting", "other": "succeeded"},
    ),
    Scenario(
        "branches",
        "works on branches, merges incoming work, and reports true ranges",
        """
        - { id: left, workspace: new, command: echo 1 > left.txt }
        - { id: right, needs: [], workspace: new, command: echo 2 > right.txt }
        - id: both
          needs: [left, right]
          workspace: new
          workflow:
            steps:
              - { id: join, workspace: continue, command: cat left.txt right.txt > both.txt }
              - { id: look, needs: [join], command: test -s both.txt }
        """,
        states=dict.fromkeys(("left", "right", "both.join", "both.look"), "succeeded"),
        ranges={"left": ["left.txt"], "right": ["right.txt"], "both.join": ["both.txt"]},
        optional=True,
    ),
    Scenario(
        "conflict",
        "fails a command whose incoming work conflicts, and keeps a failed step's work",
        """
        - { id: left, workspace: new, command: echo 1 > same.txt }
        - { id: right, needs: [], workspace: new, command: echo 2 > same.txt; exit 1 }
        - id: both
          needs: [left, right]
          if: steps.right.outcome == 'failed'
          workspace: new
          command: "true"
        """,
        states={"left": "succeeded", "right": "command_failed", "both": "merge_conflict"},
        ranges={"left": ["same.txt"], "right": ["same.txt"]},
        optional=True,
    ),
    Scenario(
        "keys",
        "gives a secret only to the step that requires it",
        f"""
        - {{ id: has, requires: {{ env: [{SECRET}] }}, command: test -n "${SECRET}" }}
        - {{ id: lacks, needs: [has], command: test -z "${SECRET}" }}
        """,
        states={"has": "succeeded", "lacks": "succeeded"},
        optional=True,
    ),
    Scenario(
        "tokens",
        "runs a prompt, and counts its tokens under a budget",
        """
        - id: ask
          prompt: 'Change nothing. Answer with this JSON alone: {"sum": 5}'
          output: { sum: number }
          budget: { tokens: 200000 }
        """,
        states={"ask": "succeeded"},
        outputs={"ask": {"sum": 5}},
        optional=True,
    ),
    Scenario(
        "cost",
        "runs a prompt, and reports its cost under a budget in dollars",
        """
        - id: ask
          prompt: 'Change nothing. Answer with this JSON alone: {"sum": 5}'
          output: { sum: number }
          budget: { usd: 5 }
        """,
        states={"ask": "succeeded"},
        outputs={"ask": {"sum": 5}},
        optional=True,
    ),
    Scenario(
        "read",
        "reads a thread, and fails a step whose thread is gone",
        """
        - { id: found, read: { thread: 7 } }
        - { id: gone, needs: [], read: { thread: 8 } }
        """,
        states={"found": "succeeded", "gone": "read_failed"},
        outputs={"found": {"thread": ISSUE, "pr": None}},
        optional=True,
    ),
    Scenario(
        "post",
        "sends each post once, and adds only labels that are allowed",
        """
        - { id: say, post: { to: 7, comment: Seen. } }
        - id: pick
          needs: [say]
          command: echo '["bug", "release"]'
          output: [string]
        - id: label
          needs: [pick]
          post: { to: 7, labels: { add: "{{ steps.pick.outputs }}", allow: [bug] } }
        """,
        states={"say": "succeeded", "label": "succeeded"},
        posts=[
            {"id": "say/1", "to": 7, "comment": "Seen."},
            {"id": "label/1", "to": 7, "labels": ["bug"]},
        ],
        optional=True,
    ),
)
