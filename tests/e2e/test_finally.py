"""Under both runners, a generated pipeline fills in defaults and tears a failed run down."""

import pytest

from tests.rigs.baton import workflow

pytestmark = pytest.mark.timeout(1200)

FLOW = """
    on: {}
    inputs: {name: string, n: number}
    defaults: {inputs: {name: shop, n: 3}}
    steps: [{id: test, command: 'test -n "$DB_KEY"'}]
    finally:
      - id: drop
        requires: {env: [DB_KEY]}
        env: {WHAT: "{{ inputs.name }}-{{ inputs.n }}"}
        command: test -n "$DB_KEY" && echo "dropped $WHAT"
"""


def test_a_job_with_the_secret_runs_finally_after_a_failure(team):
    team.secrets["DB_KEY"] = "the-key-of-the-database"
    team.create(workflow(FLOW))
    played = team.start_by_hand("flow", {"name": "", "n": ""} if team.kind == "github" else {})
    assert (played.ok, played.jobs) == (False, ["start", "work", "work-finally", "publish"])
    assert "dropped shop-3" in played.log, played.log
    assert "finally.drop did not succeed" not in played.log
