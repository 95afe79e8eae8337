#!/usr/bin/env bash
# dist_train.sh CONFIG GPUS [ARGS...]
# On several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -eu
CONFIG=${1:?usage: dist_train.sh CONFIG GPUS [ARGS...]}
GPUS=${2:?usage: dist_train.sh CONFIG GPUS [ARGS...]}
source "$(dirname "$0")/launch.sh"
launch_torchrun train.py "$CONFIG" --launcher pytorch "${@:3}"
