# MPICH and Open MPI, for jobs on several nodes. The plain names, such as mpicc, stay MPICH's.
need_packages mpich libmpich-dev gcc libc6-dev
for name in mpi mpirun "mpi-$(gcc -print-multiarch)"; do
    update-alternatives --quiet --set "$name" "$(update-alternatives --list "$name" | grep mpich)"
done
need_packages openmpi-bin libopenmpi-dev
