"""`on_limit` on a workflow step in the real driver: work so far is kept, and the rest skipped."""

from tests.driver.test_end_turn import FILES
from tests.rigs.baton import wait_until

FLOW = """
    %s
    steps:
      - id: all
        workspace: new
        timeout: 1h
        on_limit: end_turn
        workflow:
          steps:
            - {id: first, prompt: touch first}
            - {id: second, needs: first, prompt: "touch second; hold second"}
            - {id: third, needs: second, prompt: touch third}
      - id: after
        needs: all
        workspace: read-only
        env: {SAW: "{{ steps.all.limit }}"}
        command: mark $SAW $(ls first second third 2> /dev/null)
"""


def test_the_running_prompt_keeps_its_edits_and_later_ones_are_skipped(project):
    baton = project(FLOW % "", FILES)
    process = baton.begin(until="second")
    baton.skip_minutes(61)
    baton.reach("stopping", process)
    baton.release("stopping")
    done = process.finish()
    assert done.status == 0
    assert baton.marks[-1] == "timeout first second"
    states = {path: (step["status"], step["limit"]) for path, step in done.steps.items()}
    assert states["all"] == states["all.second"] == ("succeeded", "timeout")
    assert states["all.third"] == ("skipped", None)


def test_a_prompt_that_was_still_in_setup_starts_no_agent_and_loses_nothing(project):
    setup = 'setup: {command: "test ! -e first || hold setup", watch: [first]}'
    baton = project(FLOW % setup, FILES)
    process = baton.begin(until="setup")
    baton.skip_minutes(61)
    wait_until(lambda: baton("status", "last", "--json").steps["all"]["limit"])
    baton.release("setup")
    assert process.finish().status == 0
    assert baton.marks.count("started") == 1 and baton.marks[-1] == "timeout first"
