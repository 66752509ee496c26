#!/usr/bin/env bash
# Everything that needs a GPU, in under 8 minutes: the `gpu` tests, the benchmark and the kernel comparison.
#
#     benchmarks/gpu_check.sh [FOLDER [FLAG...]]
#
# Results go to FOLDER (default: gpu-check). Flags, such as --data PATH, go to both benchmarks.
#
# It runs from a plain checkout on $PYTHON (default: .venv's, else python3), which must have torch,
# torchvision and Numba. DALI is used if it is there. Whatever else is missing goes into a scratch folder:
# from wheels/ in the checkout if that exists, else from pip's index. For a machine with no network, fill
# wheels/ beforehand on one that has, naming the Python of the GPU machine:
#
#     pip download -d wheels --only-binary=:all: --python-version 3.12 --platform manylinux_2_28_x86_64 \
#       --platform manylinux2014_x86_64 --no-deps kornia kornia_rs msgspec
#     pip download -d wheels --only-binary=:all: --python-version 3.12 --platform manylinux_2_28_x86_64 \
#       --platform manylinux2014_x86_64 pytest hypothesis rich threadpoolctl pyyaml matplotlib
#
# The second command is needed only for those of its packages that the GPU machine lacks.
set -uo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-gpu-check}
flags=("${@:2}")
if [[ $out == -* ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0"
  [[ $out == -h || $out == --help ]]
  exit
fi
if [ -z "${PYTHON:-}" ]; then
  PYTHON=$checkout/.venv/bin/python
  "$PYTHON" -c 'import torch' 2>/dev/null || PYTHON=python3
fi

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH=$checkout:$scratch${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

# Installs each MODULE:REQUIREMENT whose module is missing. The first argument holds pip's options.
provide() {
  local options=$1 source=() missing=() pair
  shift
  for pair; do
    "$PYTHON" -c "import importlib.util as u; exit(not u.find_spec('${pair%%:*}'))" || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ ! -d "$checkout/wheels" ] || source=(--no-index --find-links "$checkout/wheels")
  echo "Installing for this run: ${missing[*]}"
  # Resolved against what is installed, so that no second NumPy or Pillow comes to shadow the first.
  "$PYTHON" -m pip install -q --disable-pip-version-check --no-warn-script-location --prefix "$scratch" \
    $options "${source[@]}" "${missing[@]}"
}
PYTHONPATH+=$("$PYTHON" -c "
import sysconfig
for kind in 'purelib', 'platlib':
    print(':' + sysconfig.get_path(kind, vars={'base': '$scratch', 'platbase': '$scratch'}), end='')")

"$PYTHON" -c '
import sys, torch
torch.cuda.is_available() or sys.exit("torch finds no CUDA device")' || exit
mkdir -p "$out" || exit
provide --no-deps 'kornia:kornia>=0.9' kornia_rs:kornia_rs || exit
provide '' pytest:pytest hypothesis:hypothesis rich:rich threadpoolctl:threadpoolctl yaml:pyyaml \
  matplotlib:matplotlib msgspec:msgspec || exit

for data in "$checkout"/{..,.}/shared/data; do
  [ ! -d "$data" ] || export GPUAUG_TEST_DATA=${GPUAUG_TEST_DATA:-$data}
done
[ -n "${GPUAUG_TEST_DATA:-}" ] || echo "GPUAUG_TEST_DATA is not set: the tests on real image files will be skipped."

log=$out/log.txt
nvidia-smi >"$log" 2>&1
summary=()
failed=0

# Runs one stage for at most LIMIT seconds. A failure does not stop the later ones.
stage() {
  local name=$1 limit=$2 start=$SECONDS verdict=passed
  shift 2
  echo "== $name" | tee -a "$log"
  timeout --kill-after 5 "$limit" "$@" 2>&1 | tee -a "$log" || { verdict="FAILED with status $?"; failed=1; }
  summary+=("$name: $verdict, in $((SECONDS - start)) s of $limit")
}

# Only files that can hold such tests are collected: others import packages that a GPU machine may lack.
mapfile -t gpu_tests < <(grep -rlE --include='test_*.py' 'mark\.gpu|\bdevice\b' "$checkout/tests")
stage tests 170 "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider --continue-on-collection-errors \
  "${gpu_tests[@]}"
stage benchmark 135 "$PYTHON" -m gpuaug.bench --seconds 0.5 --json "$out/bench.json" --plot "$out/bench.png" \
  "${flags[@]}"
stage comparison 170 "$PYTHON" -m benchmarks.compare --seconds 0.5 --repeats 2 --out "$out" \
  --only kernel augmentation loaders "${flags[@]}"

printf '%s\n' "${summary[@]}" | tee -a "$log"
exit $failed
