"""The `wide_deep` ranker: a linear part over crossed features beside a network, trained jointly.

`model` scores in NumPy, on executors, and `fitting` trains the same function with PyTorch.
"""
