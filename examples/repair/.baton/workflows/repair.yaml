schemaVersion: v1alpha1
name: repair
description: Repair the failing tests of a pull request, and push the fix to its branch.
ends: { already-tried: failed }
timeout: 30m
budget: { tokens: 1000000 }
defaults:
  requires: { isolation: sandbox }
steps:
  # A fix can start the pipeline again. If that fails too, it is a person's turn.
  - id: head
    requires: { isolation: worktree } # At the request's head: the checkout may be a trial merge.
    command: |
      if git log -1 --format=%B | grep -q '^Baton-Run: '; then ours=true; else ours=false; fi
      echo "{\"ours\": $ours}"
    output: { ours: boolean }

  - id: give-up
    needs: head
    if: steps.head.outputs.ours
    end: already-tried

  - id: fix
    needs: head
    if: "!steps.head.outputs.ours"
    workspace: new
    deliver: push
    workflow:
      steps:
        - id: test
          command: make test

        - id: repair
          needs: test
          if: steps.test.outcome == 'failed'
          prompt: |
            The tests fail on this pull request. Find the cause, and make the smallest fix that
            keeps what its author meant. Do not skip or weaken a test. Leave your edits uncommitted.

            <log>
            {{ steps.test.log }}
            </log>
          session: continue
          loop: { back_to: test, max_iterations: 3 }
