#!/bin/sh
# Usage: gitea.sh FOLDER. Puts conda-forge's Gitea in FOLDER. A test starts it, and imports its API.
set -eu
. "$(dirname "$0")/debian.sh"

command -v git >/dev/null || debian_install git || fail "Gitea needs git. Install it."
command -v micromamba >/dev/null ||
    fail "The tests need micromamba, to install Gitea from conda-forge. Put it on PATH."
rm -rf "$1"
micromamba create -qy -p "$PWD/$1" -c conda-forge gitea=1.25.5
