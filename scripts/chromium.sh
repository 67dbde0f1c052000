#!/bin/sh
# Makes sure that the browser which the console's tests drive is on PATH.
set -eu
. "$(dirname "$0")/debian.sh"

command -v chromium >/dev/null || debian_install chromium ||
    fail "The tests need chromium on PATH. Install it, such as Debian's chromium."
