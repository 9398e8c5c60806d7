#!/bin/sh
# What the tests of `export` hand its files to: buildah, Kubernetes' API server and actionlint.
set -e
command -v buildah >/dev/null || scripts/apt-install.sh buildah
[ -x .venv/tools/bin/kube-apiserver ] && exit
if ! command -v micromamba >/dev/null; then
    echo "error: these tests take three programs from conda-forge. Put micromamba on PATH." >&2
    exit 1
fi
micromamba create --quiet --yes --prefix "$PWD/.venv/tools" --channel conda-forge \
    kubernetes-server etcd actionlint
