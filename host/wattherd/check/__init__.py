"""What `wattherd check` tries, and what it warns of."""
