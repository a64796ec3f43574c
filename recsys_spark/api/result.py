"""`Result`: a finished run or evaluation, as DataFrames with real ids."""

import datetime
import html
from functools import cached_property
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame

from recsys_spark.config.recommend import MAIN
from recsys_spark.errors import InputError, suggest
from recsys_spark.estimator.model import ALSModel
from recsys_spark.evaluation import carousels
from recsys_spark.models.registry import kind_of
from recsys_spark.runs import served_tables
from recsys_spark.runs.results import Outcome
from recsys_spark.runs.store import REPORT, Run


class Result:
    """What `run`, `evaluate` and `open_run` return. A notebook shows it as its report.

    Its DataFrames read the run's folder, so they last until retention removes that.

    Example::

        result.recommendations.join(customers, "user")
        result.lists["again"]
        result.model.transform(pairs)
    """

    def __init__(self, run: Run) -> None:
        self._run, self._manifest = run, run.manifest

    @property
    def run_id(self) -> str:
        return self._run.id

    @property
    def date(self) -> datetime.date | None:
        """The last day whose events count."""
        return self._manifest.date

    @property
    def manifest(self) -> dict[str, Any]:
        """All that manifest.json holds, which docs/output.md describes."""
        return self._manifest.model_dump(mode="json")

    @property
    def recommendations(self) -> DataFrame:
        """The main list, with a row for each `user`. Of an evaluation, the first contender's."""
        return self._table(next(iter(self._tables.values())))

    @property
    def lists(self) -> dict[str, DataFrame]:
        """The main list as "main", and each carousel. An evaluation's go by `metrics`."""
        return {name: self._table(table) for name, table in self._tables.items()}

    @property
    def similar_items(self) -> DataFrame:
        """Each `item`'s list, if the config has `recommend.similar_items`."""
        return self._table("similar")

    @property
    def bought_together(self) -> DataFrame:
        """Each `item`'s list, if the config has `recommend.bought_together`."""
        return self._table("bought_together")

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each metric, and a column for each contender that was evaluated.

        A run also has the column "served", with the dispersion and the change of its main list.
        """
        found = {label: outcome.metrics for label, outcome in self._outcomes().items()}
        if self._manifest.status != "evaluated":
            found["served"] = self._manifest.lists
        values = {label: {k: v.value for k, v in own.items()} for label, own in found.items()}
        return pd.DataFrame(values)

    @cached_property
    def model(self) -> ALSModel:
        """The run's ALS, which answers by real ids. It knows neither the ranker nor the rules."""
        summary = self._manifest.model
        if not (self._run.has("model") and summary and kind_of(summary).has_factors):
            raise InputError(f"Run {self.run_id} has no model with factors. Use its lists.")
        folder, source = self._run.folder / "model", self._manifest.config["source"]
        model = ALSModel.read().session(folder.spark).load(str(folder))
        return model.setUserCol(source["user"]).setItemCol(source["item"])

    @property
    def report(self) -> str:
        """The text of report.html."""
        return (self._run.folder / REPORT).read_text()

    def list_of(self, user: str | int, name: str | None = None) -> list[str]:
        """Returns the items of one user's list, best first.

        Args:
            user: The user's id. A run's ids are text, and an integer stands for its digits.
            name: A key of `lists`. By default it is the first.

        Raises:
            InputError: The run has no such list, or none for that user.
        """
        if (table := self._tables.get(name or next(iter(self._tables)))) is None:
            raise InputError(f"There is no list {name!r}.{suggest(str(name), self._tables)}")
        if not (rows := self._run.rows_with(table, "user", [str(user)])):
            raise InputError(f"Run {self.run_id} has no list for {user!r}. Check the id.")
        return rows[0]["items"]

    def __repr__(self) -> str:
        return f"<Result of {self.run_id} for {self.date}: {self._manifest.status}>"

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles stay out of the notebook's."""
        size = 'style="width: 100%; height: 800px; border: 0"'
        return f'<iframe sandbox {size} srcdoc="{html.escape(self.report)}"></iframe>'

    @cached_property
    def _tables(self) -> dict[str, str]:
        if self._manifest.status == "evaluated":
            return {label: f"lists/{label}" for label in self._outcomes()}
        return {name: served_tables.table_of(name) for name in (MAIN, *self._manifest.carousels)}

    def _outcomes(self) -> dict[str, Outcome]:
        if not (main := self._manifest.evaluation):
            return {}
        return {
            carousels.table_of(name, label): outcome
            for name, evaluation in ({MAIN: main} | main.carousels).items()
            for label, outcome in evaluation.models.items()
        }

    def _table(self, name: str) -> DataFrame:
        if not self._run.has(name):
            raise InputError(f"Run {self.run_id} has no {name}/. Check its config and its status.")
        return self._run.read(name)
