#!/usr/bin/env python3
"""Tells Snakemake whether a job is running, has succeeded or has failed. It rides out a restart of the host."""

import json
import subprocess
import sys
import time

PATIENCE_SECONDS = 300

give_up = time.monotonic() + PATIENCE_SECONDS
while (asked := subprocess.run(["wattherd", "jobs", sys.argv[1], "--json"], stdout=subprocess.PIPE)).returncode:
    if time.monotonic() > give_up:
        sys.exit(asked.returncode)
    time.sleep(5)
job = json.loads(asked.stdout)
if job["state"] in ("failed", "cancelled"):
    print(f"Job {job['id']}: {job['why']}; see wattherd logs {job['id']}", file=sys.stderr)
print({"done": "success", "failed": "failed", "cancelled": "failed"}.get(job["state"], "running"))
