#!/bin/bash
# Trains on every GPU of an allocation. From the root of a clone, with its environment active:
#
#   sbatch [--nodes=N --gpus-per-node=N ...] deploy/slurm/train.sbatch JOB.yaml [OPTIONS OF gpuhist train]
#
# INTERFACE  the network that the nodes share, such as ib0
# WORKER     another command to start a node's workers: one for each GPU, or one if it has none
# DEPLOY     the clone's deploy folder, when submitting from elsewhere
#
#SBATCH --job-name=gpuhist
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail
: "${1:?name a job file, or data and the options of gpuhist train}"

deploy=${DEPLOY:-$PWD/deploy}
network=(${INTERFACE:+--interface "$INTERFACE"})
read -ra worker <<<"${WORKER:-dask cuda worker}"
workers=$((SLURM_JOB_NUM_NODES * ${SLURM_GPUS_ON_NODE:-1}))

# A requeued job keeps its number, and so finds its checkpoints. All nodes must see this folder.
run=$PWD/gpuhist-$SLURM_JOB_ID
"$deploy/hosts/make-certificates.sh" "$run/tls"
export DASK_CONFIG=$run/tls/dask.yaml

# The scheduler takes any free port, since jobs may share a node.
rm -f "$run/scheduler.json"
dask scheduler --protocol tls --port 0 --no-dashboard --dashboard-address 127.0.0.1:0 \
    --scheduler-file "$run/scheduler.json" "${network[@]}" 2>>"$run/scheduler.log" &
scheduler=$!
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
until address=$(grep -som1 'tls://[^"]*' "$run/scheduler.json"); do
    kill -0 $scheduler 2>/dev/null || { tail "$run/scheduler.log"; exit 1; }
    sleep 0.5
done

# A step does not inherit --cpus-per-task in every release of Slurm.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --output="$run/workers-%n.log" --open-mode=append \
    "${worker[@]}" "$address" --no-dashboard --death-timeout 120 "${network[@]}" &
step=$!
python "$deploy/hosts/wait_for_workers.py" "$address" $workers &
waiting=$!
while kill -0 $waiting 2>/dev/null; do
    kill -0 $step 2>/dev/null || { tail "$run"/workers-*.log; exit 1; }
    sleep 0.5
done
wait $waiting

# gpuhist refuses an option with two values, so the default folder gives way to the caller's.
checkpoints=(--checkpoint-dir "$run/checkpoints")
for argument in "$@"; do
    if [[ ${argument%%=*} == --checkpoint-dir ]]; then checkpoints=(); fi
done

# On SIGTERM gpuhist saves a checkpoint. After pre-emption Slurm requeues the job by itself;
# SIGUSR1 is its warning of the time limit, after which it would not.
gpuhist train --scheduler "$address" "${checkpoints[@]}" "$@" &
training=$!
out_of_time=
trap 'kill $training || true' TERM
trap 'out_of_time=yes; kill $training || true' USR1
while kill -0 $training 2>/dev/null; do
    wait $training || true # a signal interrupts it
done
status=0
wait $training || status=$?

if [[ $status == 0 ]]; then
    rm -r "$run/tls"
elif [[ $out_of_time ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
