"""Makes examples where no earlier night has: trains every source as of past cut-offs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import Events
from recsys_spark.dataset.splits import AtDay, CutOff
from recsys_spark.engine.base import Table
from recsys_spark.engine.storage.location import Location
from recsys_spark.models.base import Model, Summary, WarmStart, Workspace
from recsys_spark.models.registry import spec_class
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress, QuietProgress
from recsys_spark.two_stage.item_features import item_features
from recsys_spark.two_stage.labelling import RankedList, label_candidates
from recsys_spark.two_stage.recent_examples import RecentExamples
from recsys_spark.two_stage.sources import Ensemble, fit_model, fit_sources


@dataclass
class CutOffTrainer:
    """Adds to the `examples` of each of `lists`, by name. The lists share a cut-off's models."""

    lists: Mapping[str, RankedList]
    examples: Mapping[str, RecentExamples]
    main: ModelSpec
    events: Events
    scratch: Location
    progress: Progress
    catalogue: Table | None = None  # tonight's, of which a cut-off knows only what was released
    # The main model of the cut-off before: its summary, and its users' id and features.
    _earlier: tuple[Summary, Table] | None = None

    def fill(self, cut_offs: list[CutOff]) -> None:
        """Trains as many of `cut_offs`, which are given from the latest back, as it takes.

        The latest shows how many labels one gives. The others are trained from the earliest on,
        so that each ALS can start from the one before it without seeing a later event.
        """
        done = 0
        while cut_offs := [each for each in cut_offs if self._lacking(each)]:
            wanting = self._lacking(cut_offs[0])
            gathered = min(self.examples[name].share_of_enough() for name in wanting)
            count = math.ceil(done * (1 - gathered) / gathered) if gathered else len(cut_offs)
            turn = cut_offs[: max(1, count) if done else 1]
            self._earlier = None
            which = "earlier cut-offs" if done else "the latest cut-off"
            for number, cut_off in enumerate(reversed(turn), 1):
                self.progress.advanced("ranker", number, len(turn), f"{which} for the ranker")
                self._train(cut_off, wanting, warms_next=cut_off != turn[0])
            done += len(turn)

    def _lacking(self, cut_off: CutOff) -> list[str]:
        return [name for name, each in self.examples.items() if each.lacks(cut_off)]

    def _train(self, cut_off: CutOff, names: list[str], warms_next: bool) -> None:
        names = [name for name in names if not self.examples[name].covers(cut_off)]
        for name in names:
            self.examples[name].add(cut_off, None)
        split, folder = self.events.split(cut_off), self.scratch / "cut_off"
        try:
            with self.events.dataset_before(split) as past:
                data = past and replace(past, catalogue=self.catalogue)
                if not (names and data and (labels := self.events.labels_after(split, data))):
                    return
                quiet = Workspace(folder / "checkpoints", QuietProgress())
                warm = replace(quiet, warm_start=self._warm_start(data))
                main = fit_model(self.main, data, warm, folder / "model", is_source=False)
                if warms_next and isinstance(cut_off, AtDay):
                    self._keep_for_warm_start(main, data)
                specs = {k: v for name in names for k, v in self.lists[name].sources.items()}
                trained = fit_sources(specs, data, main, quiet, folder / "sources")
                features = item_features(data)
                for name in names:
                    ranked, recent = self.lists[name], self.examples[name]
                    sources = {self.main.name: main} | {k: trained[k] for k in ranked.sources}
                    ensemble = Ensemble(main, sources, features)
                    found = label_candidates(ensemble, data, labels, ranked, recent.most_rows)
                    recent.add(cut_off, found)
        finally:
            folder.delete()

    def _warm_start(self, data: Dataset) -> WarmStart | None:
        if not self._earlier:
            return None
        summary, by_id = self._earlier
        return WarmStart("a cut-off", summary, data.users.table.join(by_id, "id").drop("id"))

    def _keep_for_warm_start(self, main: Model, data: Dataset) -> None:
        if not spec_class(main.summary).folds_in:
            return
        by_id = data.users.table.join(main.user_embeddings, "index").drop("index")
        if not data.engine.holds_results:
            by_id.save(folder := self.scratch / "earlier_users")
            by_id = data.engine.read(folder, by_id.schema)
        self._earlier = main.summary, by_id
