name: CI

on: push

jobs:
  check:
    # The real scans may not be redistributed, so the checks need a runner that holds them.
    runs-on: self-hosted
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      TOMOBUNDLES_DATA: ${{ vars.TOMOBUNDLES_DATA }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # tests/test_release.py runs the release from git
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
