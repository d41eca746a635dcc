#!/bin/bash
# sbatch --nodes=4 --ntasks-per-node=8 --time=1:00:00 matmul.sbatch A B -o C [OPTIONS]
#SBATCH --job-name=mrmpi-matmul
#SBATCH --output=mrmpi-matmul-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --no-kill

# sbatch runs a copy of this script, so only SLURM knows where its neighbours are.
script=$(unset "${!SQUEUE_@}"; squeue --noheader --jobs "$SLURM_JOB_ID" --format %o | head -n 1)
source "$(dirname "${script%%.sbatch*}")/common.sh" || exit
run_mrmpi matmul "$@"
