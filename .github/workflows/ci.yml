name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # .ci/run installs Debian's packages, as root. With micromamba on PATH it takes the conda route.
    container: debian:12
    steps:
      - name: Install git
        run: apt-get update && apt-get install --yes bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Lint and test
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          .ci/run
