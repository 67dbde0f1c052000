#!/bin/sh
# Usage: model.sh FOLDER. Fetches the embedding model, which the tests then serve from loopback.
set -eu
. "$(dirname "$0")/debian.sh"
source=${HF_ENDPOINT:-https://huggingface.co}/sentence-transformers/all-MiniLM-L6-v2
revision=1110a243fdf4706b3f48f1d95db1a4f5529b4d41

command -v curl >/dev/null || debian_install curl ca-certificates || fail "The tests need curl. Install it."
for file in config.json tokenizer.json model.safetensors; do
    curl --fail --silent --show-error --location --retry 3 --create-dirs \
        --output "$1/$file" "$source/resolve/$revision/$file" ||
        fail "The tests need $file of $source. Name a mirror in HF_ENDPOINT."
done
