"""The `wide_deep` ranker: a linear part over crossed features beside a network, trained jointly.

`inputs` turns the candidates' features into what both parts read. `model` scores them in NumPy, on
executors, and `fitting` trains the same function with PyTorch, on the driver.
"""
