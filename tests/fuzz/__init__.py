"""Targets for the fuzzer, each a module with two names.

`check(data)` gives bytes to a parser, and its result to the code that uses it. It returns whether they were accepted,
and raises at any fault. `SAMPLES` are sound inputs to start from.
"""

TARGETS = ("exports", "job_lists", "telegrams", "board_reports", "board_orders", "agent_messages", "slurm_output")
