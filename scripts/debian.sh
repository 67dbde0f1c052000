# Sourced by the other scripts.

# Installs Debian packages, if that can be done without a password. Fails otherwise.
debian_install() {
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" = 0 ]; then as_root=; else as_root="sudo -n"; fi
    echo "Installing $*" >&2
    $as_root apt-get update -qq && $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@"
}

fail() {
    echo "$*" >&2
    exit 1
}
