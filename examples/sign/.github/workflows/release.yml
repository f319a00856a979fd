name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  build:
    runs-on: ubuntu-latest
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: OWNER/baton@v2
        with:
          workflow: release
          token: ${{ github.token }}
          push: false
          handoff: true

  sign:
    needs: build
    runs-on: ubuntu-latest
    environment: signing # SIGNING_KEY is this environment's secret.
    permissions: { contents: read }
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: OWNER/baton@v2
        with:
          workflow: release # Accept only a run of this workflow from the first job.
          env: SIGNING_KEY
          only: sign
          token: ${{ github.token }}
          push: false
        env:
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
      - uses: actions/upload-artifact@v7
        with: { name: release, path: dist, if-no-files-found: error }
