"""An LSTM that reads each user's latest items and predicts the next.

`spec` has the settings, samples the users and makes the model. `network` is the
PyTorch side, which `fitting` trains on the driver. `encoder` is the same network in NumPy, with
which executors turn a history into an embedding. docs/reference/algorithm.md has the equations.
"""
