"""Speed and memory, measured beside MLlib and the one-machine libraries."""
