"""manifest.json: what a run read, chose and made. docs/output.md describes the format."""

import datetime
import json
from typing import Any, Literal

from pydantic import BaseModel

from recsys_spark.errors import InputError
from recsys_spark.evaluation.results import Estimate, Evaluation

FORMAT_VERSION = 1

STAGES = ("ingest", "encode", "train", "recommend", "export")


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    run_id: str
    # From "publishing" on, readers may be using the run's files, so they never change again.
    status: Literal["unfinished", "failed", "publishing", "published", "evaluated"] = "unfinished"
    error: str | None = None
    date: datetime.date | None = None
    config: dict[str, Any] = {}
    counts: dict[str, int] = {}
    rejected: dict[str, int] = {}  # malformed rows, by reason
    neutral_rating: float = 0.0  # implicit feedback trains on rating - neutral_rating
    model: dict[str, Any] = {}
    previous_run: str | None = None  # the one that was live when the lists were made
    lists: dict[str, Estimate] = {}  # their dispersion, and their change from that run's
    evaluation: Evaluation | None = None
    exports: dict[str, str] = {}
    seconds: dict[str, float] = {}  # has an entry for each finished stage

    @property
    def frozen(self) -> bool:
        return self.status in ("publishing", "published")

    @classmethod
    def parse(cls, text: str, where: str) -> "Manifest":
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(f"{where} was written by a newer recsys-spark. Upgrade this one.")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{where} is damaged, or not ours. Use another run id.") from None
