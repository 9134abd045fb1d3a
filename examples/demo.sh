#!/usr/bin/env bash
# Compiles, runs, verifies and times a model: demo.sh [MODEL.onnx [OPTION...]]
set -euo pipefail

step() {
  printf '\n== %s\n$ tinforge %s\n' "$1" "${*:2}"
  tinforge "${@:2}"
}

if [[ $# == 0 ]]; then
  cd "$(dirname "$0")/.."
  echo "A small trained CNN reads ten handwritten digits, from 0 to 9."
  set -- examples/digits/digits.onnx --load-inputs examples/digits/digits.npz
fi
step "Compile" build "$@"
step "Run, and verify against the reference back end" run "$@" --trt --reference
step "Time" bench "$@" --duration 1
