#!/usr/bin/env bash
# Make a Python environment beside apt's TensorRT, on JetPack 6.1 or later. It needs no root.
set -euo pipefail

usage="Usage: $0 [FOLDER]    Make the environment in FOLDER; by default .venv in the checkout."
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# apt's TensorRT serves the system's interpreter alone, whatever pyenv or conda has put on PATH.
python=${SYSTEM_PYTHON:-/usr/bin/python3}

fail() {
    printf 'Error: %s\n' "$1" >&2
    exit 2
}

case ${1:-} in
    -h | --help) echo "$usage" && exit 0 ;;
    -*) fail "there is no option $1. $usage" ;;
esac
[[ $# -le 1 ]] || fail "too many arguments. $usage"
venv=${1:-$checkout/.venv}
if [[ -e $venv && ! -f $venv/pyvenv.cfg && -n $(ls -A "$venv") ]]; then
    fail "$venv exists and is not a Python environment. Name another folder."
fi

version=$("$python" -c 'import tensorrt; print(tensorrt.__version__)') ||
    fail "$python cannot import TensorRT. Run: sudo apt update && sudo apt install nvidia-jetpack"
printf '%s\n' 10.3 "$version" | sort --version-sort --check=quiet ||
    fail "this is TensorRT $version, and 10.3 or later is needed. Install JetPack 6.1 or later."

"$python" -m venv --system-site-packages "$venv" ||
    fail "the environment could not be made. Run: sudo apt install python3-venv"
"$venv/bin/python" -m pip install --upgrade pip
"$venv/bin/python" -m pip install "${checkout}[jetson]"

printf '\nTo use it: source %q\n\n' "$venv/bin/activate"
"$venv/bin/cosem-bench" doctor
