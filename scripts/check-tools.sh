#!/bin/sh
# Names every build tool that is missing, and how to get it. Usage: check-tools.sh PYTHON
python=$1
status=0
lacks() { echo "servemark needs $1" >&2; status=1; }

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    lacks "Python 3.11 or later. Install it, or name one: make PYTHON=python3.12"
"$python" -c 'import ensurepip' 2>/dev/null ||
    lacks "Python's venv module. On Debian or Ubuntu: apt-get install python3-venv"
command -v cc >/dev/null ||
    lacks "a C compiler. On Debian or Ubuntu: apt-get install build-essential. On macOS: xcode-select --install"

version=$(cargo --version 2>/dev/null)
minor=${version#cargo 1.}
minor=${minor%%.*}
if [ -z "$version" ]; then
    lacks "the Rust compiler (cargo and rustc). Install it with rustup: https://rustup.rs"
elif [ "$minor" -lt 88 ]; then
    lacks "Rust 1.88 or later, but found $version. Run: rustup update stable"
fi
exit $status
