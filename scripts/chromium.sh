#!/bin/sh
# Installs Chromium, which the console's tests drive, unless it is already on PATH.
set -eu
. "$(dirname "$0")/debian.sh"

command -v chromium >/dev/null || debian_install chromium ||
    fail "The tests need chromium on PATH. Install it, such as Debian's chromium."
