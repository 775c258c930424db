#!/usr/bin/env bash
# On a machine with a GPU: runs the tests on CUDA, then trains V2E ViT-B on Market-1501.
#
#   tools/gpu_check.sh [tests|market|all] [SECONDS] [KEY VALUE ...]
#
# With SECONDS, training saves and stops after that long; the same command then resumes it.
set -euo pipefail
cd "$(dirname "$0")/.."
stage=${1:-all}
timeout_seconds=${2:-0}
shift "$(($# < 2 ? $# : 2))"
python=${PYTHON:-$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)}

"$python" -c 'import sys, torch; print(torch.cuda.get_device_name()) if torch.cuda.is_available() else sys.exit("torch found no GPU.")'

if [ "$stage" != market ]; then
  # Tests use CUDA unless they select the CPU. The two ignored files need a browser and a package index.
  "$python" -m pytest -q -m "not hub and not install" --ignore tests/report/test_pages.py --ignore tests/test_packaging.py
fi

if [ "$stage" != tests ]; then
  status=0
  timeout --foreground "$timeout_seconds" "$python" -m v2e train --config-file projects/V2E/configs/market1501.yml --resume "$@" || status=$?
  if [ "$status" = 124 ]; then
    echo "Timed out after $timeout_seconds seconds. Run the same command to resume."
  else
    exit "$status"
  fi
fi
