"""The rules of a run, as pure code that uses no clock, file, process or network.

Theory of operation
===================

The tree. A run (run.py) is a tree of nodes (node.py). The root is the main workflow, a workflow's
children are its steps, and a fan-out (a step with `for_each`) has one child for each item. A node
is one *pass* of its step: running the step again creates a new node, and the old one stays on
record. A step with `workspace: new`, or each of its items if it fans out, is a *branch node*: it
has a git branch and a worktree, which the steps inside it use one at a time. The engine sees only
branch names and commit ids. A file's own `workspace: new` makes the root a branch node, and a step
that delivers from inside one gets a branch but no worktree (shared_branch.py).

Statuses. The usual paths are:

    WAITING <--> PENDING <--> LEASED  --+------------------+--> SUCCEEDED
    (gate, parked)  |       (an action) |                  |
                    +-------> RUNNING --+--> DELIVERING ---+
                          (has children)

SUCCEEDED, FAILED, CANCELLED and SKIPPED are *settled*. These are all the legal transitions, which
states.py lists and `Run.update` asserts. Only a retry makes those in brackets.

    PENDING            -> WAITING, LEASED, RUNNING, or any settled status
    WAITING            -> PENDING (answered or woken), SKIPPED, FAILED, CANCELLED
    LEASED             -> PENDING (released), WAITING, DELIVERING, SUCCEEDED, FAILED, CANCELLED
    RUNNING            -> DELIVERING, or any settled status
    DELIVERING         -> any settled status, [RUNNING]
    SUCCEEDED          -> FAILED (its loop is exhausted), [RUNNING]
    FAILED, CANCELLED  -> [PENDING, RUNNING, DELIVERING]
    SKIPPED            -> [PENDING, RUNNING]

Operations. A caller changes a run inside `Store.change` (store/database.py). That passes the time
to `catch_up`, and the caller then leases, reports, answers, cancels or retries (leasing.py,
reports.py, controls.py, retry.py). Each write to a node's stored fields, its *facts*, is also put
in the run's journal. At the end the run is advanced, and the journal becomes one history event
(events.py), with one patch for each changed node. An operation that changes nothing adds no event.

Advancing. A node that settles (transitions.py) puts its dependents and its parent on the agenda
(schedule.py), and advance.py visits nodes until the agenda is empty. Once the steps that a pending
step waits for have settled, it is skipped (skip_rules.py), waits at its gate, creates its children,
or joins the ready queue; with nothing to run, it succeeds. A parent finishes when its children have
settled. An `end` or `break` is applied when the agenda is empty, innermost first with ties in file
order, and cuts off the workflow's open steps. Only affected nodes are visited, so a fan-out of
100,000 items takes linear time.

Leases and reports. A driver asks for work (protocol.py) and is given the first ready step that it
can run. negotiate.py compares the step's requirements with the driver's capabilities, and the step
is leased, held for another driver, or failed. A lease (messages.py, actions.py) opens an *attempt*
and describes the step completely, including the commits and artifacts it builds on (lineage.py).
The report closes the attempt with `success`, `failed` or `released`. A released step is leased
again in the same pass, unless it is `once` and had begun. A delivery (delivery.py) is a further
attempt, and so is rebuilding lost artifacts (rebuilds.py).

Stopping. A timeout, budget (limits.py) or cancel settles a step at once and cancels its attempt,
which can then only be reported as `released`. That report brings the step's commits, session and
log. Built-in drivers send it, so the step is *draining* and its dependents wait. An external driver
need not, so nothing waits for one.

Parking. A `wait` (waits.py) is leased to a driver that looks at the forge, and a prompt may meet a
quota. If either cannot go on yet, its report *parks* it (parking.py): it is WAITING, with no lease.
It becomes ready again when its time comes, or when a driver wakes it to look once more.

The clock. Timeouts are measured on `Run.elapsed`, which grows only while a lease is open and never
goes back. Time when the run only waits at a gate, is parked, or lies between CI jobs is not
counted.

Finally. A file's `finally` is the root's last child (teardown.py). Where the root would settle, it
stores that outcome and stays RUNNING until this child has run.

Loops. A step's `loop` creates a new pass of each step from `back_to` to itself, and counts in
`turn`. A workflow's `loop` does so for all its steps, and counts in `round`. Both carry their
commits into the next iteration, and fail with `loop_exhausted` if `max_iterations` is not enough.

Retry. A retry finds the innermost steps that caused the stop, reopens their ancestors, and restarts
those steps and their dependents. A step that ran gets a new pass, unless only its commit or its
delivery remains. A `once` step that may have taken effect runs again only when it is named, or when
a person retries after it failed without being interrupted or timed out.

Reruns. A rerun is a new run whose header has results of an earlier one (rerun_plan.py). A ready
step whose fingerprint (fingerprints.py) matches one is finished with it, and is never leased
(reuse.py). Every other rule applies as in any run, except that nothing with an effect outside Baton
happens twice (repeats.py).

Refusals. Answering no to an approval skips the gate. The refusal (refusals.py) also skips each
enclosing step that would have succeeded, without delivering it. Their dependents are skipped too,
except one whose `if` reads the refusal, or that uses `always()` and delivers nothing. A refusal
does not fail the run.

Shards. One job records the open items in groups (shards.py). Each shard loads the same history and
works only on its share of them. The merging job adopts each shard's patches to that shard's items,
and runs what is left. Attempt ids come from the node's path and pass, so shards never collide.

Stored and derived. The history is a header, with the inputs and the pinned workflow files, and then
the events. Loading (history.py) replays patches and decides nothing, so a later release cannot
reach a different state. The indexes on `Run`, token totals and refusals are derived as facts are
written, and the schedule is recomputed from the tree. summary.py builds what users see.

Invariants. History is only appended to, and only `Run` writes facts. An answer never changes within
a pass. An unsettled node below the root is the latest pass of its step, and its parent is RUNNING.
A node has at most one open attempt, its last, and only while LEASED or DELIVERING. integrity.py
checks the structure on every load, and audit.py checks that an untrusted history did not bypass a
required approval. tests/engine/model.py restates the rules independently, and is compared with the
engine on random workflows.
"""
