# NOT YET RUN. Only actionlint has checked this workflow, and Purser has been built only on Linux x86_64.
#
# A tag such as v0.2.0 builds the archive and the wheel for each platform, tries the wheel, and attaches the files
# to a draft release. A run by hand leaves them as the run's artifacts. Nothing is published to PyPI.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUST_VERSION: "1.95.0"

defaults:
  run:
    shell: bash

jobs:
  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    # A binary needs the glibc that it was linked with. These images have 2.28, as Debian 10 and RHEL 8 do.
    container: ${{ matrix.container }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
          - target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          - target: aarch64-apple-darwin
            runner: macos-15
          - target: x86_64-apple-darwin
            runner: macos-15-intel
          - target: x86_64-pc-windows-msvc
            runner: windows-2025
            # Otherwise the binary needs the Visual C++ runtime, which Windows does not come with.
            rustflags: -Ctarget-feature=+crt-static
            suffix: .exe
    env:
      TARGET: ${{ matrix.target }}
      SUFFIX: ${{ matrix.suffix }}
      RUSTFLAGS: ${{ matrix.rustflags }}
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Put rustup and Python on the container's PATH
        if: matrix.container
        run: |
          curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          printf '%s\n' "$HOME/.cargo/bin" /opt/python/cp312-cp312/bin >>"$GITHUB_PATH"

      - uses: actions/setup-python@v6
        if: ${{ !matrix.container }}
        with:
          python-version: "3.12"

      - name: Install the tools
        run: |
          rustup toolchain install "$RUST_VERSION-$TARGET" --profile minimal --target wasm32-wasip2 --no-self-update
          rustup default "$RUST_VERSION-$TARGET"
          python -m pip install --requirement scripts/requirements.txt

      # This is `make dist`, whose Makefile does not run on Windows.
      - name: Build and pack
        run: |
          cargo build --locked --profile dist --bin purser
          python scripts/dist.py "target/dist/purser$SUFFIX" "$TARGET"

      - name: Install the wheel, and try it
        run: |
          python -m pip install --no-index dist/*.whl
          if [ "$GITHUB_REF_TYPE" = tag ] && [ "$(purser --version)" != "purser ${GITHUB_REF_NAME#v}" ]; then
            echo "The tag $GITHUB_REF_NAME is not the version in Cargo.toml." >&2
            exit 1
          fi
          cd "$RUNNER_TEMP"
          export PURSER_HOME=demo
          purser init --demo
          PURSER_TOKEN=$(purser token issue acme/finance --for mcp) \
            purser call billing.refund_payment '{"payment_id": "py_0110", "amount_cents": 100, "reason": "Test"}' | grep '"status": "done"'
          purser backup demo.tar
          purser --home restored restore demo.tar
          purser --home restored audit verify

      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: dist/
          if-no-files-found: error

  draft:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true

      - name: Attach the files to a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes "CHANGELOG.md, in each archive, says what is new."
