#!/bin/sh
# Installs a wheel, an sdist or a git+file:// URL into a clean environment outside the checkout,
# and runs the main experiment there. Usage: check-package.sh PACKAGE [OPTIONS OF servemark run]
set -eu
package=$1
shift
[ ! -e "$package" ] || package=$(cd "$(dirname "$package")" && pwd)/$(basename "$package")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

"${PYTHON:-python3}" -m venv env
if command -v uv >/dev/null; then
    uv pip install --quiet --python env/bin/python "$package"
else
    env/bin/pip install --quiet "$package"
fi
env/bin/servemark --version
env/bin/servemark stacks
env/bin/servemark init
for experiment in experiment.toml protocols frameworks caching scaling; do
    env/bin/servemark run $experiment --dry-run | tail -n 1
done
env/bin/servemark run kmeans --quick --out results "$@"
test -s results/report.html
