schemaVersion: v1alpha1
name: rounds
description: Split a goal into tasks, do them side by side, merge them, and repair until green.
inputs: { goal: string }
outputs: { branch: steps.finish.changes.branch }
timeout: 2h
budget: { tokens: 4000000 }
defaults:
  requires: { isolation: sandbox } # Hides the handoff and the job's token from the agents.
steps:
  - id: plan
    prompt_file: plan.md
    output: { tasks: [{ id: string, after: [string], goal: string }] }

  # Each task has a branch, which starts from the work of the tasks that it comes after.
  - id: task
    needs: plan
    for_each: { items: steps.plan.outputs.tasks, max_parallel: 3 }
    workspace: new
    prompt_file: task.md

  - id: finish
    needs: task
    workspace: new
    workflow:
      steps:
        # Baton merges the tasks' branches first, and hands this step any conflict.
        - id: merge
          prompt_file: merge.md

        - id: test
          needs: merge
          command: make test

        - id: repair
          needs: test
          if: steps.test.outcome == 'failed'
          prompt_file: repair.md
          session: continue
          loop: { back_to: test, max_iterations: 3 }
