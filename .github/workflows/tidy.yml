# Baton, run on itself: .baton/workflows/tidy.yaml.
name: Tidy

on:
  workflow_dispatch:
    inputs:
      tests:
        description: The tests to run on the branch, as files or folders.
        default: tests

permissions: {}

jobs:
  fix:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./ # zizmor: ignore[self-repository] act knows only this form.
        with:
          workflow: tidy
          input: tests=${{ inputs.tests }}
          only: fix
          token: ${{ github.token }}
          push: false
          handoff: true

  test:
    needs: fix
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./ # zizmor: ignore[self-repository] act knows only this form.
        with:
          token: ${{ github.token }}
          push: false
          sandbox: true # for the tests, which use bubblewrap and user namespaces

  # Pushes the branch, even if its tests failed. It runs no step.
  publish:
    needs: [fix, test]
    if: ${{ !cancelled() && needs.fix.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions: { contents: write }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./ # zizmor: ignore[self-repository] act knows only this form.
        with:
          workflow: tidy
          input: tests=${{ inputs.tests }}
          only: none
          token: ${{ github.token }}
          sandbox: false
