"""Decides what to serve: the main model, one other source, a blend or trees.

Each is judged by its NDCG on users whom it was not fitted to. docs/reference/ranker.md states the
rules.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.config.model import RANKERS
from recsys_spark.kernels.arrays import Doubles
from recsys_spark.models.content import NEW_RELEASES
from recsys_spark.models.repeat import NEXT_EPISODE
from recsys_spark.runs.results import Estimate, RankerSummary
from recsys_spark.two_stage.content_features import is_from_catalogue
from recsys_spark.two_stage.examples import Examples, Flags, K
from recsys_spark.two_stage.features import rank_feature, source_label
from recsys_spark.two_stage.fitting import FittedRanker, fit_blend, fit_trees, trial_is_whole
from recsys_spark.two_stage.rankers import Blend, Ranker
from recsys_spark.two_stage.reading_scores import describe_lists

FEWEST_USERS = dict.fromkeys(RANKERS, 10) | {"auto": 100}  # with a relevant candidate
FEWEST_FOR_A_SOURCE = 10  # comparing single sources fits nothing, so it takes fewer

_FOLDS = 3
# In standard errors of the paired difference.
_TIE = 1.0
_OVER_THE_MAIN_MODEL = 2.5  # high, since the winner is the best of several
_OVER_THE_LIVE_CHOICE = 2.0
_FOR_THE_CATALOGUE = 1.5  # over the same ranker without it, unless the live run uses it
# A source is dropped if its share of the importance and of the NDCG is below this, times its cost.
# It is half as much for a source that the live run uses.
_LEAST_SHARE = 0.02

Fit = Callable[[Examples, Flags, int, bool], FittedRanker]
Shares = Mapping[str, float]  # by source


class Option(NamedTuple):
    fitted: FittedRanker
    sources: list[str]
    ndcg: Doubles  # of each case


class Gain(NamedTuple):
    mean: float
    standard_error: float

    @classmethod
    def between(cls, ndcg: Doubles, other: Doubles, users: Doubles) -> "Gain":
        """A user's cases at several cut-offs count as one observation."""
        gains, (_, owners) = ndcg - other, np.unique(users, return_inverse=True)
        residuals = np.bincount(owners, gains - gains.mean())
        return cls(float(gains.mean()), float(np.linalg.norm(residuals) / len(gains)))

    def exceeds(self, standard_errors: float) -> bool:
        return self.mean > standard_errors * self.standard_error


def users_with_hits(examples: Examples) -> int:
    return len(np.unique(examples.users[np.diff(examples.indptr) > 0]))


class Chosen(NamedTuple):
    ranker: Ranker | None  # None for the main model alone
    summary: RankerSummary
    useful: list[str]  # the sources that any option used, whether it was chosen or not


def choose(
    examples: Examples,
    name: str,
    live: RankerSummary | None,
    seed: int,
    costs: Mapping[str, float] | None,
    content_sources: Sequence[str] = (),
) -> Chosen:
    """Fits the options, and picks one. The main model is the examples' first source.

    Args:
        name: That of `ranker.name`.
        live: What the live run chose.
        costs: A source must add this many times the least share, or 1. With None, all are kept.
        content_sources: They and the catalogue's features stay only if they add to the rest.
    """
    options = {label: _one_source(examples, label) for label in examples.sources}
    least = None
    if costs is not None:
        in_use = live.used if live else []
        least = {
            label: _LEAST_SHARE * costs.get(label, 1) / (2 if label in in_use else 1)
            for label in examples.sources
        }
    kinds = ("blend", "gbdt") if name == "auto" else (name,)
    fit = _fit_function(kinds[-1])
    strongest = _cross_validated(examples, fit, least, seed)
    plain = examples.without_catalogue(content_sources)
    if costs is not None and len(plain.features) < len(examples.features):
        without = plain.select_sources(
            [k for k in plain.sources if k in strongest.sources] or plain.sources
        )
        gain = Gain.between(strongest.ndcg, _held_out_ndcg(without, fit, seed), examples.users)
        if not gain.exceeds(0 if _uses_catalogue(live, content_sources) else _FOR_THE_CATALOGUE):
            return choose(plain, name, live, seed, costs)
    options |= {
        kind: _cross_validated(examples, _fit_function(kind), least, seed) for kind in kinds[:-1]
    }
    options[kinds[-1]] = strongest
    ndcg = {label: option.ndcg for label, option in options.items()}
    chosen, reason = name, "the config names it"
    if name == "auto":
        chosen, reason = decide(_servable(ndcg), examples.users, live.chosen if live else None)
    option = options[chosen]
    summary = _summary(examples, ndcg, name=name, chosen=chosen, reason=reason, used=option.sources)
    useful = [label for kind in (chosen, *kinds) for label in options[kind].sources]
    if chosen == examples.sources[0]:
        return Chosen(None, summary, useful)
    summary.importances = highest_first(option.fitted.importances)
    describe_lists(summary, option.fitted.ranker, examples)
    return Chosen(option.fitted.ranker, summary, useful)


def _uses_catalogue(live: RankerSummary | None, content_sources: Sequence[str]) -> bool:
    if not live:
        return False
    return any(map(is_from_catalogue, live.importances)) or bool({*live.used} & {*content_sources})


def best_source(examples: Examples, shortage: str) -> tuple[Ranker | None, RankerSummary]:
    """As `choose`, among the single sources alone. `shortage` says why nothing can be fitted."""
    options = {label: _one_source(examples, label) for label in examples.sources}
    ndcg, main = {label: option.ndcg for label, option in options.items()}, examples.sources[0]
    best = max(_servable(ndcg), key=lambda label: ndcg[label].mean())
    chosen = best if Gain.between(ndcg[best], ndcg[main], examples.users).exceeds(_TIE) else main
    verdict = "no single source does clearly better" if chosen == main else "it is the best source"
    reason = f"{shortage}, and {verdict}"
    summary = _summary(examples, ndcg, name="auto", chosen=chosen, reason=reason, used=[chosen])
    return None if chosen == main else options[chosen].fitted.ranker, summary


def _servable(ndcg: dict[str, Doubles]) -> dict[str, Doubles]:
    """The sources of new releases and of next episodes know too few items to make lists alone."""
    return {
        label: each for label, each in ndcg.items() if label not in (NEW_RELEASES, NEXT_EPISODE)
    }


def _fit_function(kind: str) -> Fit:
    if kind == "wide_deep":
        from recsys_spark.two_stage.wide_deep.fitting import fit_wide_deep  # it imports PyTorch

        return fit_wide_deep
    return fit_blend if kind == "blend" else fit_trees


def judged(ranker: Ranker | None, served: RankerSummary, examples: Examples) -> dict[str, float]:
    """Returns the mean NDCG of what was served, and of each source, on examples that came later."""
    return {k: float(v.mean()) for k, v in _later_ndcg(ranker, served, examples).items()}


def measured(
    ranker: Ranker | None, served: RankerSummary, examples: Examples, reason: str
) -> RankerSummary:
    """Returns the summary `served` with the figures of `judged`."""
    choice = served.model_dump(include={"name", "chosen", "used", "importances", "ranks_new_items"})
    summary = _summary(examples, _later_ndcg(ranker, served, examples), reason=reason, **choice)
    if ranker:
        describe_lists(summary, ranker, examples)
    return summary


def _later_ndcg(
    ranker: Ranker | None, served: RankerSummary, examples: Examples
) -> dict[str, Doubles]:
    ndcg = {label: _one_source(examples, label).ndcg for label in examples.sources}
    if ranker:
        own = examples.select_sources([each for each in examples.sources if each in served.used])
        ndcg[served.chosen] = own.ndcg(ranker.scores(own.features.__getitem__, len(own.labels)))
    return ndcg


def highest_first(importances: dict[str, float]) -> dict[str, float]:
    ranked = sorted(importances.items(), key=lambda each: -each[1])
    return {feature: share for feature, share in ranked if share}


def _summary(examples: Examples, ndcg: dict[str, Doubles], **choice: Any) -> RankerSummary:
    summary = RankerSummary(
        **choice,
        users=len(np.unique(examples.users)),
        ndcg={label: float(values.mean()) for label, values in ndcg.items()},
        recalls={label: _recall(examples, label) for label in examples.sources},
    )
    if summary.chosen != (first := examples.sources[0]):
        gain = Gain.between(ndcg[summary.chosen], ndcg[first], examples.users)
        margin = 1.96 * gain.standard_error
        summary.gain = Estimate(value=gain.mean, low=gain.mean - margin, high=gain.mean + margin)
    return summary


def decide(ndcg: dict[str, Doubles], users: Doubles, live: str | None) -> tuple[str, str]:
    """Returns the option to serve, and why. The options are in the order of their complexity."""

    def beats(label: str, other: str, standard_errors: float) -> bool:
        return Gain.between(ndcg[label], ndcg[other], users).exceeds(standard_errors)

    main, best = next(iter(ndcg)), max(ndcg, key=lambda label: ndcg[label].mean())
    clear = [label for label in ndcg if beats(label, main, _OVER_THE_MAIN_MODEL)]
    chosen, reason = main, f"nothing beats {main} by more than noise"
    if clear:
        best = max(clear, key=lambda label: ndcg[label].mean())
        chosen = next(label for label in clear if not beats(best, label, _TIE))
        reason = f"it has the best NDCG@{K}" if chosen == best else f"it ties with {best}"
    if live in ndcg and live != chosen and not beats(best, str(live), _OVER_THE_LIVE_CHOICE):
        return str(live), "the live run has it, and nothing beats it by more than noise"
    return chosen, reason


def _one_source(examples: Examples, label: str) -> Option:
    feature = rank_feature(label)
    fitted = FittedRanker(Blend([feature], [1.0]), {feature: 1.0})
    return Option(fitted, [label], examples.ndcg(examples.features[feature]))


def _cross_validated(examples: Examples, fit: Fit, least: Shares | None, seed: int) -> Option:
    """Drops the sources that add nothing, and scores each user by a fit to the other users.

    `least` has the share that each source must add, or is None if all must stay.
    """
    kept, served = examples.sources, None
    if least is not None:
        first = fit(examples, np.ones_like(examples.labels), seed, True)
        kept = _useful_sources(examples, first, least)
        served = first if kept == examples.sources and trial_is_whole(examples) else None
    fewer = examples.select_sources(kept)
    with ThreadPoolExecutor(1) as beside:
        whole = beside.submit(lambda: served or fit(fewer, np.ones_like(fewer.labels), seed, False))
        ndcg = _held_out_ndcg(fewer, fit, seed)
    return Option(whole.result(), kept, ndcg)


def _held_out_ndcg(examples: Examples, fit: Fit, seed: int) -> Doubles:
    """Scores each user's cases by a fit to the users of the other folds."""
    with_hits = np.unique(examples.users[np.diff(examples.indptr) > 0])
    users = np.searchsorted(with_hits, examples.users)
    folds = [examples.for_rows(users % _FOLDS == fold) for fold in range(_FOLDS)]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        fits = list(threads.map(lambda rows: fit(examples, ~rows, seed, True), folds))
    scores = np.zeros(len(examples.labels), np.float32)
    for rows, (ranker, _) in zip(folds, fits, strict=True):
        columns = {name: examples.features[name][rows] for name in ranker.features}
        scores[rows] = ranker.scores(columns.__getitem__, rows.sum())
    return examples.ndcg(scores)


def _useful_sources(examples: Examples, fitted: FittedRanker, least: Shares) -> list[str]:
    """Drops sources from the least important up, so that of two alike one stays."""
    importance = dict.fromkeys(examples.sources, 0.0)
    for feature, share in fitted.importances.items():
        if label := source_label(feature):
            importance[label] += share
    scores = fitted.ranker.scores(examples.features.__getitem__, len(examples.labels))

    def ndcg_with(sources: list[str]) -> float:
        """Of the same ranker, if only these sources proposed candidates."""
        found = examples.found_by(sources)
        fewer = examples._replace(features={}).select_rows(found)
        return float(fewer.ndcg(scores[found]).sum())

    kept = examples.sources
    for label in sorted(importance, key=importance.__getitem__)[:-1]:
        others = [each for each in kept if each != label]
        only_its = 1 - ndcg_with(others) / (ndcg_with(kept) or 1)
        if max(importance[label], only_its) < least[label]:
            kept = others
    return kept


def _recall(examples: Examples, label: str) -> float:
    hits = (examples.labels & examples.found_by([label])).sum()
    return float(hits / examples.relevant.sum())
