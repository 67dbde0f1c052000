#!/bin/sh
# Usage: postgres.sh FOLDER. Makes sure of a PostgreSQL server's programs, which the tests start
# themselves. Without leave to install Debian's, it puts conda-forge's in FOLDER.
set -eu
. "$(dirname "$0")/debian.sh"

for initdb in "$(command -v initdb || true)" /usr/lib/postgresql/*/bin/initdb "$1/bin/initdb"; do
    [ -x "${initdb%/*}/postgres" ] && [ -x "${initdb%/*}/psql" ] && exit
done
debian_install postgresql ||
    { command -v micromamba >/dev/null && micromamba create -qy -p "$PWD/$1" -c conda-forge postgresql; } ||
    fail "The tests need PostgreSQL 14 or later. Install it, such as Debian's or conda-forge's postgresql."
