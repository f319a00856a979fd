"""A step may start a run, but a workflow that starts itself comes to an end."""

import sys


def test_a_workflow_that_starts_itself_stops_at_the_third_run(project):
    # N also bounds it, in case the limit breaks.
    again = f"mark $BATON_DEPTH; test ${{#N}} -lt 5; N=x$N {sys.executable} -m runner run flow"
    baton = project(f"steps: [{{id: a, command: '{again}'}}]")
    done = baton.run()
    assert (done.status, baton.marks) == (1, ["1", "2", "3"])
    assert "nested_workflow" in done.err
