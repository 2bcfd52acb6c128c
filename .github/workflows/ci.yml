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
  # The hosted runner has g++, CMake and conda. It has no nvcc, so only the stage oldest_cuda builds for a GPU.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - run: .ci/run
