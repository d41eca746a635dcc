#!/bin/bash
# sbatch [SBATCH OPTIONS] mrmpi.sbatch COMMAND [ARG...], as in: sort logs -o sorted, or run job.py
#SBATCH --job-name=mrmpi
#SBATCH --output=mrmpi-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --no-kill

# sbatch runs a copy of this script, so only SLURM knows where its neighbours are.
script=$(unset "${!SQUEUE_@}"; squeue --noheader --jobs "$SLURM_JOB_ID" --format %o | head -n 1)
source "$(dirname "${script%%.sbatch*}")/common.sh" || exit
run_mrmpi "$@"
