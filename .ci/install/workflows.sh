# Workflow tools that submit through Slurm's commands or a profile, unchanged and in an environment of their own.
tools=.tools/workflows
if [ ! -x $tools/bin/snakemake ]; then
    .venv/bin/python -m venv $tools
    $tools/bin/pip install -q 'snakemake==9.*' 'snakemake-executor-plugin-cluster-generic==1.*' 'submitit==1.5.*' 'dask-jobqueue==0.9.*'
fi
