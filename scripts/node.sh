#!/bin/sh
# Usage: node.sh TOOLS PACKAGE. Installs the tests' npm packages in the folder PACKAGE, and leaves the
# Node.js that runs them at TOOLS/bin/node.
set -eu
. "$(dirname "$0")/debian.sh"
conda=$PWD/$1/nodejs

find_node() {
    for node in "$(command -v node || true)" /usr/bin/node "$conda/bin/node"; do
        "$node" -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null &&
            PATH=$(dirname "$node"):$PATH command -v npm >/dev/null && return
    done
    return 1
}

find_node ||
    { command -v micromamba >/dev/null && micromamba create -qy -p "$conda" -c conda-forge nodejs=24 && find_node; } ||
    { debian_install nodejs npm && find_node; } ||
    fail "The tests need Node.js 22 or later, with npm. Install it, such as conda-forge's nodejs."
(cd "$2" && PATH=$(dirname "$node"):$PATH npm ci --silent --ignore-scripts --no-audit --no-fund)
mkdir -p "$1/bin"
ln -sf "$node" "$1/bin/node"
