"""A machine's cards and processors: what they draw, and their power limits. It runs on a node, under Python 3.8."""
