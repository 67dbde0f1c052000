#!/bin/sh
# Usage: first-use.sh WHEEL. Times a new user's first job: it installs the wheel in a fresh virtual
# environment, and runs the end-to-end test of `purser setup` on the installed binary.
# Run it with `make first-use WHEEL=FILE`, which installs the test's servers and browser beforehand.
set -eu
. "$(dirname "$0")/debian.sh"
test=setup::a_client_works_through_the_rewritten_file_and_its_owner_approves_a_delete_in_the_browser
system_path=/usr/bin:/bin

[ -f "${1:-}" ] || fail "Name a wheel that \`make dist\` built: make first-use WHEEL=dist/FILE.whl"
wheel=$(realpath "$1")
python=$PWD/.tools/packing/bin/python
if rust=$(PATH=$system_path command -v cargo || PATH=$system_path command -v rustc); then
    fail "The figure is for a machine with no Rust on PATH, but $rust exists."
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The path of the binary is compiled into the tests, so no part of them can run the debug build.
PURSER_TEST_BINARY=$scratch/venv/bin/purser \
    cargo test --locked --no-run --test e2e --message-format=json-render-diagnostics >"$scratch/build"
tests=$(sed -n 's/.*"executable":"\([^"]*\/e2e-[0-9a-f]*\)".*/\1/p' "$scratch/build")

as_new_user() {
    env -i HOME="$scratch" PATH="$scratch/venv/bin:$system_path" "$@"
}

cd "$scratch"
start=$(date +%s.%N)
as_new_user "$python" -m venv venv
as_new_user pip install --quiet --no-index --disable-pip-version-check "$wheel"
installed=$(date +%s.%N)
as_new_user "$tests" --exact "$test" >log 2>&1 || fail "$(cat log)"
end=$(date +%s.%N)
grep -q ' 1 passed' log || fail "There is no test named $test. Correct the name in $0."

awk -v start="$start" -v installed="$installed" -v end="$end" 'BEGIN {
    print "| Install, s | From `setup` to the approved delete, s | Total, s | Target, s |\n|---|---|---|---|"
    printf "| %.1f | %.1f | %.1f | 120 |\n", installed - start, end - installed, end - start
}'
