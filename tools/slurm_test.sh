#!/usr/bin/env bash
# slurm_test.sh PARTITION JOB_NAME CONFIG [CHECKPOINT] [ARGS...]
# Set GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS as needed.
set -eu
: "${3:?usage: slurm_test.sh PARTITION JOB_NAME CONFIG [CHECKPOINT] [ARGS...]}"
source "$(dirname "$0")/launch.sh"
launch_srun test.py "$@"
