"""The settings of `covisitation`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from recsys_spark.models.spec_bases import FromLatestItems

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.models.base import FitModel, Workspace


class Covisitation(FromLatestItems):
    """Items that lie close together in users' histories."""

    name = "covisitation"
    tunable = ("neighbours",)

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        from recsys_spark.models.covisitation import trainer

        return nullcontext(partial(trainer.fit, data, workspace))
