# Your site's settings. Each batch job runs this first, or the file that MRMPI_PROFILE names.
# Nodes, tasks, time, partition and account are options of sbatch.

# module load openmpi
export MRMPI_PYTHON=${MRMPI_PYTHON:-python3}

# export MRMPI_MPI=pmix                  # srun's --mpi; by default, what suits the MPI library
# export MRMPI_NETWORK=192.168.2.0/24    # or an interface; leave it out on InfiniBand
# export MRMPI_MEMORY=2GiB               # of each rank; by default, from the job's own limit
# export MRMPI_SCRATCH=/local/scratch    # by default, the one that SLURM names
# export MRMPI_DISKS=/disk1,/disk2       # each node's own folders, for the shards of stores
# export MRMPI_MASTER=node01             # a node that only runs the script
# export MRMPI_MARGIN=300                # seconds before the time limit, to checkpoint and requeue
