# What the batch scripts share. Your own can source it too, and end with run_mrmpi.

# A job that was submitted from the shell of `srun --pty` inherits what describes that step.
if [[ -v SLURM_STEP_ID ]]; then
    unset SLURM_STEPID "${!SLURM_STEP_@}" "${!SLURM_CPU_BIND@}" "${!PMI_@}" "${!PMIX_RANK@}"
fi

source "${MRMPI_PROFILE:-$(dirname "${BASH_SOURCE[0]}")/profile.sh}" || exit

# -P keeps the working directory off Python's import path.
run_mrmpi() {
    local python=${MRMPI_PYTHON:-python3}
    if ! "$python" -P -m mrmpi --version >&2; then
        echo "mrmpi: error: $python cannot run mrmpi; set MRMPI_PYTHON in the profile" >&2
        exit 1
    fi
    exec "$python" -P -m mrmpi slurm run "$@"
}
