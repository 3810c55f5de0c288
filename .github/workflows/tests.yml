name: Tests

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
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest] # macOS runs on Arm
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install
        run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - name: Lint
        if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          mypy src
          lint-imports
      - name: Check the machine
        run: raykiln doctor
      - name: Test
        run: pytest --numprocesses auto --dist loadfile
        env:
          ARCHITECTURES: 80 86 90

  neon:
    name: Arm's assembly
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt .
      - run: python tests/arm/neon.py
