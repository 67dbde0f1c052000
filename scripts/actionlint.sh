#!/bin/sh
# Usage: actionlint.sh TOOLS. Leaves the checker of GitHub workflows at TOOLS/bin/actionlint.
set -eu
. "$(dirname "$0")/debian.sh"
version=1.7.12
folder=$PWD/$1/actionlint

find_actionlint() {
    for actionlint in "$(command -v actionlint || true)" "$folder/bin/actionlint"; do
        "$actionlint" -version 2>/dev/null | grep -qx "v\{0,1\}$version" && return
    done
    return 1
}

find_actionlint ||
    { command -v micromamba >/dev/null && micromamba create -qy -p "$folder" -c conda-forge "actionlint=$version" && find_actionlint; } ||
    { command -v go >/dev/null && GOBIN=$folder/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$version" && find_actionlint; } ||
    fail "Linting needs actionlint $version. Put it on PATH, or install micromamba or Go, which can fetch it."
mkdir -p "$1/bin"
ln -sf "$actionlint" "$1/bin/actionlint"
