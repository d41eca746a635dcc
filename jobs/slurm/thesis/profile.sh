# The thesis's layout: 60 ranks on 15 workers, and a master that only runs the script.
#
#   export MRMPI_PROFILE=$PWD/jobs/slurm/thesis/profile.sh
#   sbatch --nodes=16 --ntasks-per-node=4 --constraint=10gbe jobs/slurm/matmul.sbatch A B -o C

export MRMPI_PYTHON=${MRMPI_PYTHON:-python3}
export MRMPI_MASTER=eridano10
export MRMPI_MEMORY=1200MB
export MRMPI_NETWORK=192.168.2.0/24
export MRMPI_DISKS=/srv/data1,/srv/data2,/srv/data3,/srv/data4,/srv/data5
