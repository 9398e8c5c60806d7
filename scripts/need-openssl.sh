#!/bin/sh
# The engine is built against the system's OpenSSL, and the TLS tests use its command.
pkg-config --exists openssl 2>/dev/null && command -v openssl >/dev/null && exit
command -v apt-get >/dev/null && exec "$(dirname "$0")/apt-install.sh" libssl-dev openssl pkg-config
echo "servemark needs OpenSSL's headers and pkg-config. On Fedora: dnf install openssl-devel. On macOS: brew install openssl pkgconf" >&2
exit 1
