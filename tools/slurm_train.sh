#!/usr/bin/env bash
# slurm_train.sh PARTITION JOB_NAME CONFIG [ARGS...]
# Set GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS as needed.
set -eu
: "${3:?usage: slurm_train.sh PARTITION JOB_NAME CONFIG [ARGS...]}"
source "$(dirname "$0")/launch.sh"
launch_srun train.py "$@"
