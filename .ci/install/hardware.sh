# The stand-in for NVML is built from its source.
need_packages gcc libc6-dev
