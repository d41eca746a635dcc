#!/bin/bash
# sbatch --array=1-8 [SBATCH OPTIONS] series.sbatch SERIES -o DIR [OPTIONS]
# The tasks of the array share out the points of the series.
#SBATCH --job-name=mrmpi-series
#SBATCH --output=mrmpi-series-%A-%a.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --no-kill

# sbatch runs a copy of this script, so only SLURM knows where its neighbours are.
script=$(unset "${!SQUEUE_@}"; squeue --noheader --jobs "$SLURM_JOB_ID" --format %o | head -n 1)
source "$(dirname "${script%%.sbatch*}")/common.sh" || exit
part=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN + 1))
parts=$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
if ((parts != ${SLURM_ARRAY_TASK_COUNT:-1})); then
    echo "mrmpi: error: the array must have no gaps, as in --array=1-8" >&2
    exit 1
fi
run_mrmpi experiment --part "$part" "$parts" "$@"
