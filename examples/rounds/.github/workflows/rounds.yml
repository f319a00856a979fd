name: Rounds

on:
  workflow_dispatch:
    inputs:
      goal:
        description: What to build.
        required: true

permissions: {}

jobs:
  # Runs the agents and the code that they write. Its token can only read.
  agent:
    runs-on: ubuntu-latest
    timeout-minutes: 130
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: OWNER/baton@v2
        with:
          workflow: rounds
          inputs: "goal: ${{ toJSON(inputs.goal) }}"
          install: claude
          token: ${{ github.token }}
          push: false
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

  # Pushes the branches, even if the run failed. It runs no step.
  publish:
    needs: agent
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions: { contents: write }
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: OWNER/baton@v2
        with:
          # Repeat the workflow and inputs, so that this job accepts no other run from the agent's
          # job.
          workflow: rounds
          inputs: "goal: ${{ toJSON(inputs.goal) }}"
          only: none
          token: ${{ github.token }}
