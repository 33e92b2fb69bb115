#!/bin/bash
# A job that checkpoints before its time limit, and requeues itself until the run has finished:
#
#     sbatch --ntasks=9 launch/slurm.sbatch launch/demo.yaml runs/demo
#
# Give it one task for each agent and one for the logger. Further arguments go to `dmsense run`.
#SBATCH --job-name=dmsense
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

config=${1:?the experiment file} out=${2:?the results folder}
shift 2

# Load your MPI module and activate your environment here. If srun does not start that MPI by
# default, add --mpi=pmix or --mpi=pmi2; `srun --mpi=list` shows the choice.

# Since Slurm 22.05, srun may not inherit --cpus-per-task, and each rank would get one core.
export SRUN_CPUS_PER_TASK=${SRUN_CPUS_PER_TASK:-${SLURM_CPUS_PER_TASK:-1}}

# In a new folder, --resume starts from the beginning. A task that fails must end the others. So
# that an orderly end is no such failure, rank 0 prints its exit status in place of exiting with it.
output=$(mktemp)
DMSENSE_SUPERVISED=1 srun --kill-on-bad-exit=1 dmsense run "$config" --out "$out" --resume "$@" |
    tee "$output"
status=${PIPESTATUS[0]}
told=$(sed -n 's/.*dmsense: exit status //p' "$output" | tail -n 1)
rm "$output"
status=${told:-$status}

if [ "$status" -eq 4 ]; then  # stopped early, with a checkpoint
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
