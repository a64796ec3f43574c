"""PyTorch, which only the driver needs, and only to train."""

from importlib.util import find_spec

from recsys_spark.errors import ConfigError


def require_torch(needed_by: str) -> None:
    if not find_spec("torch"):
        raise ConfigError(
            f"{needed_by} needs PyTorch on the driver. Install the extra: pip install "
            "'recsys-spark[deep]', or conda-forge's smaller pytorch-cpu."
        )


def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
