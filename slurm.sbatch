#!/usr/bin/env bash
# Run a sweep on a Slurm allocation, and requeue it until it is done:
#
#   sbatch slurm.sbatch SWEEP [KEY=VALUE ...] --out FOLDER_THAT_ALL_NODES_SEE
#
#SBATCH --job-name=clsweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Other users share these nodes, so Ray gets a token, and ports and a folder of this job's own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
port=$((20000 + SLURM_JOB_ID % 10000))
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:$port

# Left alone, Ray would count all of a node's cores, GPUs and memory, allocated or not.
limits=(
  --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"
  --object-store-memory=1000000000 --min-worker-port=0 --max-worker-port=0
  --dashboard-agent-listen-port=0 --block
)
steps=()
start_ray() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    ray start "${@:2}" "${limits[@]}" &
  steps+=($!)
}
wait_for_nodes() {
  for _ in $(seq 60); do
    timeout 30 python -c 'import ray, sys; ray.init(sys.argv[1]); sys.exit(len(ray.nodes()) < int(sys.argv[2]))' \
      "$address" "$1" >/dev/null 2>&1 && return
    kill -0 "${steps[@]}" || break
    sleep 2
  done
  echo "Ray did not start on $1 nodes." >&2
  return 1
}
trap 'kill "${steps[@]}" 2>/dev/null || true; wait' EXIT

out_of_time=false sweep=
trap 'out_of_time=true; kill -TERM $sweep 2>/dev/null || true' USR1
trap 'kill -TERM $sweep 2>/dev/null || exit 130' TERM

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false \
  --temp-dir="${RAY_TMPDIR:-/tmp}/ray-$SLURM_JOB_ID"
wait_for_nodes 1
for node in "${nodes[@]:1}"; do start_ray "$node" --address="$address"; done
((${#nodes[@]} == 1)) || wait_for_nodes ${#nodes[@]}

status=130
if ! $out_of_time; then
  clsweep run "$@" --address "$address" &
  sweep=$!
  # A trapped signal ends `wait` early, while the trials are still saving.
  while kill -0 $sweep 2>/dev/null; do wait $sweep || true; done
  wait $sweep && status=0 || status=$?
fi
if $out_of_time && ((status > 128)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
