"""File systems, and the tables and text files that users give."""
