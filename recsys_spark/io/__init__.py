"""Reads the tables that users supply, and writes the files that they name with --out."""
