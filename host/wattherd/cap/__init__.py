"""`wattherd cap`: one machine held to a budget by its power limits, with no host."""
