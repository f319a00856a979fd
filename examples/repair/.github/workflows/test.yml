name: Test and repair

on: pull_request

permissions: {}

jobs:
  test:
    runs-on: ubuntu-latest
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - run: make test

  # Runs the agent and the code that it writes. Its token can only read.
  agent:
    needs: test
    if: >-
      failure() && github.event.sender.type == 'User' &&
      github.event.pull_request.head.repo.full_name == github.repository &&
      !startsWith(github.head_ref, 'baton/')
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions: { contents: read }
    outputs:
      run: ${{ steps.baton.outputs.run }}
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - id: baton
        uses: OWNER/baton@v2
        with:
          workflow: repair
          install: claude
          token: ${{ github.token }}
          push: false
          comment: false
          handoff: true
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

  # Pushes the fix and comments. It runs no step.
  publish:
    needs: agent
    if: ${{ !cancelled() && needs.agent.result != 'skipped' && needs.agent.outputs.run != '' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: OWNER/baton@v2
        with:
          workflow: repair # Accept only a run of this workflow from the agent's job.
          only: none
          token: ${{ github.token }}
          sandbox: false
