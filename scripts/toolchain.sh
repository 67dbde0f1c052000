#!/bin/sh
# Makes sure of what a build needs: cargo, a C compiler for SQLite, and the WebAssembly target.
set -eu
. "$(dirname "$0")/debian.sh"

command -v cargo >/dev/null || fail "Purser needs Rust 1.95 or later. Install it from https://rustup.rs"
command -v "${CC:-cc}" >/dev/null || debian_install build-essential ||
    fail "Purser needs a C compiler. Install one, such as Debian's build-essential."
[ -d "$(rustc --print sysroot)/lib/rustlib/wasm32-wasip2" ] || rustup target add wasm32-wasip2
