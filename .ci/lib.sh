#!/usr/bin/env bash
# What the other scripts here share. They source it from the repository's root.

# Where installed programs are kept between runs.
export cache=${XDG_CACHE_HOME:-$HOME/.cache}/racemark-ci

# Usage: apt_install PACKAGE...
apt_install() {
    dpkg --status "$@" &>/dev/null && return
    apt-get update --quiet >/dev/null
    # Debian starts what it installs. Systemd is told not to, and what another init starts ends with the namespace.
    DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 unshare --pid --mount-proc --kill-child \
        apt-get install --yes --no-install-recommends "$@" >/dev/null
}

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# Usage: run_tests CARGO_FLAGS... -- TEST_FLAGS...
# Unlike `cargo test`, it fails if its filters match nothing.
run_tests() {
    [[ $(cargo test --quiet --locked "$@" --list) == *': test'* ]] || { echo "No test matches: $*" >&2; return 1; }
    cargo test --quiet --locked "$@"
}
