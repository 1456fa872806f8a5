name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    # Debian 12 has the tested toolchain: GCC 12, Python 3.11 and Doxygen 1.9.4.
    container: debian:12
    timeout-minutes: 180
    env:
      # PyTorch takes several gigabytes, and the runner's disk has no room for a second copy.
      PIP_NO_CACHE_DIR: "1"
    steps:
      # Without git, the checkout would be no repository, and scripts/lint needs one.
      - name: Install the compiler, Python and git
        run: |
          apt-get -qq update
          DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
            build-essential ca-certificates git libbenchmark-dev libgtest-dev pkg-config \
            python3-dev python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .ci/run
