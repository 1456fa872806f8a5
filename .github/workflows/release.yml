# Builds the wheels and the C package, as artefacts of the run. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - run: sudo apt-get -qq update && sudo apt-get -qq install -y libbenchmark-dev libgtest-dev
      - run: PATH="$RUNNER_TEMP/bin:$PATH" scripts/wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error

  check-wheels:
    needs: wheels
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.10", "3.11", "3.12"]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: wheels
      - run: pip install numpy && pip install --no-index --find-links . halmoe && halmoe

  c-package:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 120
    strategy:
      matrix:
        include:
          - {preset: release, architecture: x86_64}
          - {preset: arm, architecture: aarch64}
    steps:
      - run: |
          apt-get -qq update
          DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
            build-essential ca-certificates g++-aarch64-linux-gnu python3-venv
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - shell: bash
        run: |
          python3 -m venv .venv && . .venv/bin/activate
          pip install -r scripts/requirements-build.txt
          cmake --preset ${{ matrix.preset }} -DHALMOE_BUILD_TESTS=OFF -DHALMOE_BUILD_BENCHMARKS=OFF
          cmake --build --preset ${{ matrix.preset }}
          cmake --install build/${{ matrix.preset }} --prefix "$PWD/halmoe"
          tar -czf halmoe-${{ matrix.architecture }}.tar.gz halmoe
      - uses: actions/upload-artifact@v4
        with:
          name: c-package-${{ matrix.architecture }}
          path: halmoe-*.tar.gz
          if-no-files-found: error
