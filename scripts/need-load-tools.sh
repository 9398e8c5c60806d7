#!/bin/sh
# What `make bench` compares against. Locust gets a cached environment of its own on first use.
set -e
for program in /usr/sbin/nginx /usr/bin/time wrk h2load; do
    command -v $program >/dev/null || missing=yes
done
[ -z "$missing" ] || "$(dirname "$0")/apt-install.sh" nginx-light time wrk nghttp2-client
"$(dirname "$0")/need-ghz.sh" || echo "ghz could not be built; it needs Go." >&2
