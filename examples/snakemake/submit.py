#!/usr/bin/env python3
"""Submits one of Snakemake's job scripts with its rule's threads and resources, and prints the job's id."""

import json
import os
import sys

FLAGS = {"mem_mb": "--mem", "runtime": "--time", "gpu": "--gpus", "account": "--account"}

script = sys.argv[-1]
with open(script) as file:
    job = next(json.loads(line.partition("=")[2]) for line in file if line.startswith("# properties ="))
flags = [f"--name={job.get('rule') or job['groupid']}", f"--cores={job.get('threads', 1)}"]
for resource, flag in FLAGS.items():
    if (value := job["resources"].get(resource)) and value != "<TBD>":
        flags.append(f"{flag}={value}")
os.execvp("wattherd", ["wattherd", "submit", *flags, "--", script])
