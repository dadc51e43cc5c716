name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    # Only the Linux runners have a container engine, so the engine's tests run there.
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "21"
      - name: Check the engine, and let tests make network namespaces
        if: runner.os == 'Linux'
        run: |
          docker info
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: mamba-org/setup-micromamba@v2
        with: {environment-name: s3, create-args: -c conda-forge seaweedfs, init-shell: none}
      - run: echo "$MAMBA_ROOT_PREFIX/envs/s3/bin" >> "$GITHUB_PATH"
      - run: make test
      - run: make test-long ARGS=--ignore=tests/system/interop

  install:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: test-install, python: "3.11"}
          - {target: test-lowest, python: "3.11"}
          - {target: test-newest, python: "3.14"}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "21"
      - uses: mamba-org/setup-micromamba@v2
        with: {environment-name: s3, create-args: -c conda-forge seaweedfs, init-shell: none}
      - run: echo "$MAMBA_ROOT_PREFIX/envs/s3/bin" >> "$GITHUB_PATH"
      - run: make ${{ matrix.target }}

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "21"
      - run: pipx run 'cibuildwheel>=3.2,<4' --output-dir wheelhouse
      - name: Run a cluster from one of them
        run: make test-wheel WHEEL="$(echo "$PWD"/wheelhouse/*-cp311-*.whl)"
      - uses: actions/upload-artifact@v5
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
