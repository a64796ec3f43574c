"""The engines that models, rules and metrics are written against, and their file systems."""
