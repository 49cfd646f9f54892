# Slurm twice: Debian 12's 22.05, and Debian 13's 24.11. MPICH and a compiler are for the MPI job.
if [ ! -e /usr/sbin/policy-rc.d ]; then # the packages must start no daemon: the tests start their own
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm /usr/sbin/policy-rc.d' EXIT
fi
need_packages munge slurmctld slurmd slurm-client iproute2 util-linux patchelf mpich libmpich-dev gcc libc6-dev
need_packages slurmdbd mariadb-server-core mariadb-client-core # for .ci/slurm-site.sh

# Copies of Debian 13's programs are pointed at its loader and libraries, so that their jobs see this machine's files.
bash .ci/debian13.sh slurmctld slurmd slurm-client
root=$PWD/.tools/debian13
libraries=$root/usr/lib/$(uname -m)-linux-gnu
mkdir -p .tools/slurm-24.11
ln -sfn "$libraries/slurm-wlm" .tools/slurm-24.11/plugins
for program in sbin/{slurmctld,slurmd,slurmstepd} bin/{sbatch,scancel,scontrol,sinfo,squeue,srun}; do
    copy=.tools/slurm-24.11/${program#*/}
    # Some are links that Debian's alternatives resolve within that root.
    cp --remove-destination "$root$(chroot "$root" realpath "/usr/$program")" "$copy"
    patchelf --force-rpath --set-rpath "$libraries:$libraries/slurm-wlm" "$copy"
    patchelf --set-interpreter "$(echo "$libraries"/ld-linux-*)" "$copy"
done
