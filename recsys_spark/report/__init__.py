"""report.html. `facts` reads a run's tables, `charts` lays figures out, and `page` writes it."""
