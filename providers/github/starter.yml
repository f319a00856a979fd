name: Baton

on: workflow_dispatch

permissions: {}

jobs:
  # Runs the steps. Its token can only read.
  hello:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/baton@v2
        with:
          workflow: hello
          token: ${{ github.token }}
          push: false
          handoff: true
          # install: claude # For a prompt, with the secret below.
        # env:
        #   ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

  # Pushes the work. It runs no step, and accepts only a run with this workflow and these inputs.
  publish:
    needs: hello
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      # pull-requests: write # For `deliver: pr`.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/baton@v2
        with:
          workflow: hello
          token: ${{ github.token }}
          only: none
          sandbox: false
