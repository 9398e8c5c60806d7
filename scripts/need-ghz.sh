#!/bin/sh
# The real ghz: the oracle of `servemark ghz`, and a rival in `make bench`. It needs Go.
set -e
version=v0.121.0
go version -m .venv/bin/ghz 2>/dev/null | grep -q "bojand/ghz[[:space:]]*$version" ||
    GOBIN="$PWD/.venv/bin" go install "github.com/bojand/ghz/cmd/ghz@$version"
