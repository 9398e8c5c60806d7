#!/bin/sh
# What `make bench` compares against. Locust gets a cached environment of its own on first use.
set -e
for program in /usr/sbin/nginx /usr/bin/time wrk h2load; do
    command -v $program >/dev/null || missing=yes
done
[ -z "$missing" ] || "$(dirname "$0")/apt-install.sh" nginx-light time wrk nghttp2-client
command -v ghz >/dev/null || [ -x .venv/bin/ghz ] ||
    GOBIN="$PWD/.venv/bin" go install github.com/bojand/ghz/cmd/ghz@latest ||
    echo "ghz could not be built; it needs Go." >&2
