#!/usr/bin/env bash
# dist_test.sh CONFIG [CHECKPOINT] GPUS [ARGS...]
# On several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -eu
INPUTS=("${1:?usage: dist_test.sh CONFIG [CHECKPOINT] GPUS [ARGS...]}")
shift
if [[ ! ${1:-0} =~ ^[0-9]+$ ]]; then
    INPUTS+=("$1")
    shift
fi
GPUS=${1:?usage: dist_test.sh CONFIG [CHECKPOINT] GPUS [ARGS...]}
source "$(dirname "$0")/launch.sh"
launch_torchrun test.py "${INPUTS[@]}" --launcher pytorch "${@:2}"
