schemaVersion: v1alpha1
name: w
description: Uses every key of the language.
invoke: allow
alias: all
x-note: ignored
inputs: {issue: number, areas: [string]}
outputs: {risk: steps.plan.outputs.risk}
ends: {dropped: failed}
timeout: 1h
budget: {tokens: 1000, usd: 2.5}
setup: {command: make, requires: {env: [INDEX_TOKEN]}, watch: ["*.lock"]}
defaults: {model: small, scorers: {batch: false}, requires: {network: [example.com], isolation: worktree}}
steps:
  - id: plan
    prompt: "Plan {{ inputs.issue }} for {{ with.areas }}."
    with: {areas: "{{ inputs.areas }}"}
    output: {risk: low | high, tasks: [{id: string}]}
    agent: codex
    model: large
    mcp: []
    max_turns: 5
    interactive: false
    scorers: {names: [quality], sampling: all, batch: false, start: auto}
  - id: pick
    needs: plan
    choose: {message: Go on, options: [go, drop], default: go}
  - {id: drop, needs: [pick], if: "steps.pick.choice == 'drop'", end: dropped}
  - id: build
    needs: [pick]
    for_each: {items: steps.plan.outputs.tasks, max_parallel: 2}
    workspace: new
    budget: {tokens: 500, usd: $1}
    deliver: {title: "{{ item.id }}", body: Done, draft: true, labels: [bot], key: "{{ item.id }}"}
    workflow:
      loop: {max_iterations: 2, while: "steps.test.outcome == 'failed'"}
      steps:
        - {id: edit, prompt: "{{ steps.test.log }}", session: {from: plan}}
        - {id: test, needs: edit, command: make, break: steps.test.outputs.done}
  - id: ship
    needs: build
    if: always() && all(steps.build.results, .outcome == 'success')
    approve: {message: Ship, required: true}
    command: make ship
    workspace: checkout
    env: {BRANCHES: "{{ steps.build.branches }}"}
    requires: {env: [KEY], labels: [gpu], network: false}
    artifacts: [dist/*]
    allow_failure: true
    continue_on_failure: true
    once: true
    timeout: 5m
    loop: {back_to: ship, max_iterations: 2, while: length(steps.ship.passes) < 2}
