#!/bin/sh
# The report's tests open it in Chromium: the one on PATH, else Debian's, else Playwright's own.
set -e
command -v chromium >/dev/null && exit
if [ -f /etc/debian_version ] && grep -q '^ID=debian' /etc/os-release && [ "$(id -u)" = 0 ]; then
    "$(dirname "$0")/apt-install.sh" chromium fonts-liberation
else
    .venv/bin/playwright install chromium
fi
