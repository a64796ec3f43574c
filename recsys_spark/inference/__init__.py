"""Answers from a stored run without training: `show`, `explain`, fold-in and `LiveModel`."""
