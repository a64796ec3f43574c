"""The rules that every list goes through, each in a file with its settings, loading and `explain`.

`base` has the interface, and `registry` lists the rules in the order in which they act. A filter
decides which items are eligible, and a reordering changes ranked lists.

A rule's own file is imported with the config, so it imports pyspark inside its methods.
Executors may lack pydantic, so the code that runs there is in a file whose name ends in `_step`.
"""
