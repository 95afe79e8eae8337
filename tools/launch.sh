# Sourced by the dist_*.sh and slurm_*.sh scripts. PYTHON names the interpreter; by default it is
# the active environment's, or the one that `make install` created.
TOOLS=$(dirname "${BASH_SOURCE[0]}")
if [[ -z ${PYTHON:-}${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $TOOLS/../.venv/bin/python ]]; then
    PYTHON=$TOOLS/../.venv/bin/python
fi
PYTHON=${PYTHON:-python}

# launch_torchrun TOOL [ARGS...], with GPUS processes on this machine
launch_torchrun() {
    # On one machine, any free port will do, so that two jobs can share it.
    local meeting=(--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1)
    if [[ ${NNODES:-1} != 1 || -n ${PORT:-} ]]; then
        meeting=(
            --node-rank="${NODE_RANK:-0}"
            --master-addr="${MASTER_ADDR:-127.0.0.1}"
            --master-port="${PORT:-29500}"
        )
    fi
    exec "$PYTHON" -m torch.distributed.run \
        --nnodes="${NNODES:-1}" \
        "${meeting[@]}" \
        --nproc-per-node="$GPUS" \
        "$TOOLS/$1" "${@:2}"
}

# launch_srun TOOL PARTITION JOB_NAME [ARGS...]
launch_srun() {
    local gpus=${GPUS:-8}
    local per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
    # SRUN_ARGS is split into words on purpose.
    exec srun --partition="$2" --job-name="$3" \
        --gres="gpu:$per_node" \
        --ntasks="$gpus" \
        --ntasks-per-node="$per_node" \
        --cpus-per-task="${CPUS_PER_TASK:-5}" \
        --kill-on-bad-exit=1 \
        ${SRUN_ARGS:-} \
        "$PYTHON" -u "$TOOLS/$1" "${@:4}" --launcher slurm
}
