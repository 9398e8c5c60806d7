name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Make room for the frameworks' environments
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Allow the tests their own network namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # No package source has this server, so its test is skipped wherever there is no Docker.
  tfserving:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make setup
      - name: Fail, rather than skip, without Docker
        run: docker info
      - run: .venv/bin/pytest tests/real_stacks/test_tfserving.py -k real_server --timeout 1800
