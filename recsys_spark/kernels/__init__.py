"""Arrays in, arrays out: the compiled arithmetic, which knows nothing of Spark."""
