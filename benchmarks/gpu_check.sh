#!/usr/bin/env bash
# Everything that needs a GPU. See --help, and docs/gpu-check.md.
#
#     benchmarks/gpu_check.sh [FOLDER] [FLAG...]
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
if [ -z "${PYTHON:-}" ]; then
  PYTHON=$checkout/.venv/bin/python
  "$PYTHON" -c 'import torch' 2>/dev/null || PYTHON=python3
fi
PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH} exec "$PYTHON" -m benchmarks.gpu "$@"
