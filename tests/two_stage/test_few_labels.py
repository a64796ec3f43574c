"""What `auto` serves on a night with too few labels to fit a ranker."""

from datetime import date

import pytest

from recsys_spark.ingest import cut_offs
from recsys_spark.two_stage import choice
from tests.two_stage import logs


@pytest.mark.slow
def test_it_keeps_the_live_ranker_or_else_serves_the_best_source(run_job, tmp_path, monkeypatch):
    monkeypatch.setattr(cut_offs, "_MOST_CUT_OFFS", 1)
    job = logs.job_of(logs.with_trends_and_sequences(), tmp_path / "log.parquet")
    job["candidates"] = {"hot": {"name": "trending"}, "next": {"name": "covisitation"}}
    first = run_job(job, day=date(2026, 3, 27))
    monkeypatch.setitem(choice.FEWEST_USERS, "auto", 10_000)

    kept = run_job(job)
    alone = run_job(job, f"output.path={tmp_path}/other", stages=["ingest", "encode", "train"])

    assert kept.manifest.ranked_by == first.manifest.ranked_by in ("blend", "gbdt")
    assert "the ranker of 2026-03-27 is kept" in kept.manifest.ranker.reason
    assert len({(run.folder / "ranker/ranker.json").read_text() for run in (first, kept)}) == 1
    ndcg = alone.manifest.ranker.ndcg
    assert alone.manifest.ranked_by == max(ndcg, key=ndcg.get) != "als"
