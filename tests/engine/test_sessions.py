"""Which session a lease names, once a conversation has passed through several tools."""

from tests.engine.harness import Harness

FROM_A = "prompt: Go, session: {from: a}"
CHAIN = f"""
- {{id: a, prompt: Go}}
- {{id: b, needs: a, {FROM_A}}}
- {{id: c, needs: b, {FROM_A}}}
- {{id: d, needs: c, prompt: Go, session: {{from: b}}}}
"""
QUOTA = {"code": "quota", "message": "No more"}


def turn(h, made, how="copied", outcome="success", lease=None, **fields):
    """Run the next step, which ends in the session `made`. Return the id that it was given."""
    lease = lease or h.take()
    h.report(lease, outcome, session={"tool": made[0], "id": made, "how": how}, **fields)
    return lease.get("session", {}).get("id")


def test_every_name_of_a_conversation_leads_to_its_last_copy():
    h = Harness(CHAIN)
    given = [turn(h, "x1", "fresh"), turn(h, "y1"), turn(h, "x2"), turn(h, "x2", "resumed")]
    assert given == [None, "x1", "y1", "x2"]


def test_a_loop_brings_back_the_other_tools_turns():
    h = Harness(f"""
        - {{id: a, prompt: Go, session: continue}}
        - {{id: b, needs: a, {FROM_A}, loop: {{back_to: a, max_iterations: 2}}}}
    """)
    given = [turn(h, "x1", "fresh"), turn(h, "y1"), turn(h, "x2"), turn(h, "y2")]
    assert given == [None, "x1", "y1", "x2"]


def test_each_fallbacks_copy_replaces_the_one_before():
    h = Harness(f"defaults: {{fallback: [{{tool: y}}, {{tool: z}}]}}\nsteps:{CHAIN}")
    turn(h, "x1", "fresh")
    turn(h, "x1", "resumed", "failed", failure=QUOTA)
    turn(h, "y1", "copied", "failed", failure=QUOTA)
    assert (turn(h, "z1"), turn(h, "x2")) == ("y1", "z1")


def test_a_retry_goes_on_from_its_copy_and_so_do_later_steps():
    h = Harness(CHAIN)
    turn(h, "x1", "fresh")
    turn(h, "y1", outcome="failed")
    h.retry()
    assert (turn(h, "x2"), turn(h, "x2", "resumed")) == ("y1", "x2")


def test_steps_that_overlap_get_forks_and_leave_the_original():
    h = Harness(f"""
        - {{id: a, prompt: Go}}
        - {{id: b, needs: a, {FROM_A}}}
        - {{id: c, needs: a, {FROM_A}}}
        - {{id: d, needs: [b, c], {FROM_A}}}
        - {{id: e, needs: d, prompt: Go, session: {{from: b}}}}
    """)
    turn(h, "x1", "fresh")
    b, c = h.take(), h.take()
    assert [turn(h, "y1", lease=b), turn(h, "y2", lease=c)] == ["x1", "x1"]
    assert [turn(h, "y3"), turn(h, "x2")] == ["x1", "y1"]


def test_a_shard_forks_what_it_shares_and_continues_what_its_item_made():
    workflow = """
        inputs: {l: json}
        steps:
        - {id: a, prompt: Go}
        - id: f
          needs: a
          for_each: inputs.l
          workflow:
            steps:
            - {id: b, prompt: Go, session: {from: a}}
            - {id: c, needs: b, prompt: Go, session: {from: b}}
            - {id: d, needs: c, prompt: Go, session: {from: b}}
            - {id: e, needs: d, prompt: Go, session: {from: a}}
    """
    h = Harness(workflow, {"l": [1]})
    turn(h, "x1", "fresh")
    do = h.do

    def in_shard(operation):
        def shared(run):
            run.share = {run.latest["f[0]"]}
            return operation(run)

        return do(shared)

    h.do = in_shard
    assert [turn(h, made) for made in ("y1", "x2", "y2", "y3")] == ["x1", "y1", "x2", "x1"]


def test_a_driver_that_reports_an_earlier_id_makes_no_endless_chain():
    h = Harness(CHAIN)
    assert [turn(h, "x1", "fresh"), turn(h, "y1"), turn(h, "x1"), turn(h, "y1")][-1] in ("x1", "y1")
