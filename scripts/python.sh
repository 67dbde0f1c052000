#!/bin/sh
# Usage: python.sh VENV REQUIREMENTS. Installs the tests' Python libraries into VENV.
set -eu
. "$(dirname "$0")/debian.sh"
venv=$1
conda=$(dirname "$venv")/python

find_python() {
    for python in python3 /usr/bin/python3 "$conda/bin/python3"; do
        "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
    done
    return 1
}

find_python ||
    { debian_install python3 python3-venv && find_python; } ||
    { command -v micromamba >/dev/null && micromamba create -qy -p "$PWD/$conda" -c conda-forge python && find_python; } ||
    fail "The tests need Python 3.10 or later with venv. Install it, such as Debian's python3-venv."
"$python" -m venv --clear "$venv"
"$venv/bin/pip" install --quiet --requirement "$2"
