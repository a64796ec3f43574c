"""The YAML config: `schema` says what it may hold, and `loading` reads and checks it."""

# Before pyarrow, whose wheel would load the system's C++ library, too old for conda's PyTorch.
import numpy  # noqa: F401
