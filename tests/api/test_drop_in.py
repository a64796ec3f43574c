"""`recsys_spark.ml` against MLlib itself, and against dense NumPy."""

import inspect
from contextlib import nullcontext
from pprint import pformat

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import recommendation as stock
from pyspark.sql import functions as F

from recsys_spark import ml
from recsys_spark.engine.base import Budget
from recsys_spark.engine.spark.engine import SparkEngine
from recsys_spark.errors import ConfigError, InputError
from tests.api import program
from tests.helpers import as_on_a_cluster, synthetic_ratings, trec_metrics

SCHEMA = "user long, item long, rating double"
MATRIX = synthetic_ratings(40, 25, seed=0, density=0.4).tocoo()
ROWS = [*zip(MATRIX.row.tolist(), MATRIX.col.tolist(), MATRIX.data.tolist(), strict=True)]


@pytest.fixture(scope="module")
def ratings(spark):
    return spark.createDataFrame(ROWS, SCHEMA).localCheckpoint()


@pytest.fixture(scope="module")
def model(ratings):
    return ml.ALS(rank=4, maxIter=3).fit(ratings)


def vectors(factors):
    return {key: np.array(features) for key, features in factors.collect()}


def lists(table):
    return {key: [tuple(entry) for entry in entries] for key, entries in table.collect()}


def check_lists(table, queries, targets, k, excluded=()):
    made = lists(table)
    assert set(made) == set(queries)
    for key, entries in made.items():
        scores = {t: queries[key] @ v for t, v in targets.items() if (key, t) not in excluded}
        best = sorted(scores, key=scores.get, reverse=True)[:k]
        assert [target for target, _ in entries] == best
        np.testing.assert_allclose([s for _, s in entries], [scores[t] for t in best], atol=1e-5)


@pytest.mark.main_job
def test_both_classes_have_mllib_s_parameters_and_methods(ratings, model):
    theirs = stock.ALS(maxIter=1, numUserBlocks=1, numItemBlocks=1).fit(ratings)
    for ours, other, more in (
        (ml.ALS(), stock.ALS(), {"biases", "chooseSettings"}),
        (model, theirs, set()),
    ):
        own, wanted = (
            {p.name: (p.doc, each.getOrDefault(p)) for p in each.params if p.name != "seed"}
            for each in (ours, other)
        )
        assert {name: own[name] for name in own.keys() - more} == wanted
        for name in (name for name in dir(other) if not name.startswith("_")):
            mine, its = getattr(ours, name), getattr(other, name)
            if callable(its) and name != "setParams":
                arguments = [*inspect.signature(its).parameters]
                assert [*inspect.signature(mine).parameters][: len(arguments)] == arguments, name
    own, wanted = (
        {k: p.default for k, p in inspect.signature(m.ALS).parameters.items()} for m in (ml, stock)
    )
    assert wanted.items() <= own.items()


@pytest.mark.slow
@pytest.mark.main_job
@pytest.mark.parametrize("steps", [program.each_method, program.in_meta_estimators])
def test_a_program_for_mllib_runs_with_only_the_import_changed(ratings, tmp_path, steps):
    renamed = ratings.toDF("who", "what", "stars")
    ours, theirs = (
        steps(each, renamed, f"file:{tmp_path}/{each.__name__}") for each in (ml, stock)
    )
    assert pformat(ours).splitlines() == pformat(theirs).splitlines()


def test_lists_and_predictions_follow_from_the_factors(spark, ratings, model):
    users, items = vectors(model.userFactors), vectors(model.itemFactors)
    seen = {(user, item) for user, item, _ in ROWS}
    check_lists(model.recommendForAllUsers(99), users, items, 99)
    check_lists(model.recommendForAllUsers(5, exclude=ratings), users, items, 5, seen)
    pairs = spark.createDataFrame([(3, 4), (3, 4), (900, 4), (3, 99)], "user long, item long")
    check_lists(model.recommendForItemSubset(pairs, 6), {4: items[4]}, users, 6)
    predicted = sorted(model.transform(pairs).collect())
    np.testing.assert_allclose(
        [row[2] for row in predicted], [users[3] @ items[4]] * 2 + [np.nan] * 2, 1e-5
    )
    with pytest.raises(Exception, match="beyond the model's 32 bits"):
        model.transform(pairs.withColumn("item", F.col("item") + 2**40)).collect()
    assert model.copy().setColdStartStrategy("Drop").transform(pairs).count() == 2
    assert lists(model.toStock().recommendForAllUsers(1)).keys() == users.keys()
    assert vectors(model.toStock().itemFactors)[4].tolist() == items[4].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("implicit", [False, True])
def test_repeated_pairs_each_count_as_in_mllib(spark, implicit):
    """A model of rank 1 has one best fit, which both must reach.

    MLlib's default seed changes with each process, and from some seeds its factors stay at zero.
    """
    rows = spark.createDataFrame([*ROWS, *((u, i, 1.0) for u, i, _ in ROWS[::3] * 2)], SCHEMA)
    settings = {"rank": 1, "maxIter": 8, "regParam": 1.0, "implicitPrefs": implicit}
    fitted = (
        each.ALS(**settings, nonnegative=True, seed=0).setNumBlocks(1).fit(rows)
        for each in (ml, stock)
    )
    ours, theirs = (sorted(each.transform(rows).collect()) for each in fitted)
    np.testing.assert_allclose(np.array(ours), np.array(theirs), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
def test_string_and_64_bit_ids_also_when_nothing_fits_a_broadcast(
    spark, ratings, model, tmp_path, monkeypatch, is_large
):
    wide = ratings.select(
        F.concat(F.lit("ü "), "user").alias("a.b"), F.expr("item - 5000000000 as item"), "rating"
    )
    if is_large:
        monkeypatch.setattr(SparkEngine, "budget", Budget(10**8, 1000, 2))
    with as_on_a_cluster(spark) if is_large else nullcontext():
        fitted = ml.ALS(rank=8, userCol="a.b", biases=True).fit(wide)
        fitted.save(str(tmp_path / "model"))
        loaded = ml.ALSModel.load(str(tmp_path / "model"))
        users, items = vectors(fitted.userFactors), vectors(loaded.itemFactors)
        assert set(users) == {f"ü {user}" for user in range(40)} and min(items) == -5 * 10**9
        seen = {tuple(row[:2]) for row in wide.collect()}
        check_lists(loaded.recommendForAllUsers(4, exclude=wide), users, items, 4, seen)
        check_lists(fitted.recommendForAllItems(4), items, users, 4)
    errors = [rating - users[user] @ items[item] for user, item, rating in wide.collect()]
    assert loaded.losses[-1] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-3)
    assert (len(loaded.losses), loaded.rank) == (10, 10)
    with pytest.raises(InputError, match="only 32-bit"):
        fitted.toStock()


@pytest.mark.slow
def test_a_warm_start_goes_on_from_a_model_even_of_mllib_s(ratings, model, tmp_path):
    als = ml.ALS(rank=4, maxIter=2)
    np.testing.assert_allclose(
        als.fitFrom(ratings, model).losses, als.fit(ratings, {als.maxIter: 5}).losses[3:], 1e-4
    )
    model.toStock().save(str(tmp_path / "stock"))
    from_stock = als.fitFrom(ratings, ml.ALSModel.load(str(tmp_path / "stock")))
    with pytest.raises(InputError, match="saved without its regParam"):
        ml.ALSModel.load(str(tmp_path / "stock")).getRegParam()
    assert from_stock.losses == pytest.approx(als.fitFrom(ratings, model).losses)
    with pytest.raises(ConfigError, match="Save it elsewhere"):
        ml.ALSModel.load(str(tmp_path / "stock")).write().overwrite().save(str(tmp_path / "stock"))
    with pytest.raises(InputError, match="knows none of these users"):
        als.fitFrom(ratings.withColumn("user", F.col("user") + 1000), model)
    with pytest.raises(ConfigError, match="differs in implicitPrefs"):
        als.setImplicitPrefs(True).fitFrom(ratings, model)


def test_settings_that_are_not_set_can_be_chosen_from_the_data(ratings):
    als = ml.ALS(implicitPrefs=True, chooseSettings=True, ratingCol="", rank=3, maxIter=1)
    assert als.fit(ratings).settings == {"rank": 3, "regParam": 0.1, "alpha": 1.0}
    assert als.fit(ratings.where("(user + item) % 20 = 0")).settings["alpha"] >= 1
    als.clear(als.rank)
    fitted = als.fit(ratings)
    assert fitted.rank == fitted.getRank() == 64


def test_a_model_has_the_getters_of_its_estimator(model):
    als = ml.ALS(rank=4, maxIter=3)
    for name in (f"get{param.name[0].upper()}{param.name[1:]}" for param in als.params):
        assert getattr(model.copy(), name)() == getattr(als, name)(), name
    with pytest.raises(AttributeError, match=r"call model\.getRegParam\(\)"):
        model._java_obj.parent()


def test_a_user_with_a_zero_vector_gets_a_list_as_in_mllib(spark):
    rows = spark.createDataFrame([(1, 1, 2.0), (1, 2, 1.0), (2, 1, -1.0)], SCHEMA)
    made = lists(ml.ALS(implicitPrefs=True, maxIter=1).fit(rows).recommendForAllUsers(2))
    assert sorted(made[2]) == [(1, 0.0), (2, 0.0)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("nullif(user, 3) as user; item; rating", "'user' has ids that are null"),
        ("user; item / 2 as item; rating", "'item' has ids that are null or not whole"),
        ("user; item; if(user = 3, double('nan'), 1) as rating", "'rating' is null, NaN"),
        ("user; item; string(rating) as rating", "Cast the ratings"),
        ("user as userId; item; rating", "no single column 'user'. Did you mean 'userId'"),
    ],
)
def test_bad_rows_get_a_typed_error(ratings, columns, message):
    with pytest.raises(InputError, match=message):
        ml.ALS().fit(ratings.selectExpr(*columns.split(";")))


def test_bad_arguments_get_a_typed_error(ratings, model, tmp_path):
    for call, kind, message in (
        (lambda: ml.ALS().fit(ratings.limit(0)), InputError, "no ratings"),
        (lambda: ml.ALS(regParam=-1).fit(ratings), ConfigError, "regParam should be greater"),
        (lambda: ml.ALS(coldStartStrategy="no").fit(ratings), ConfigError, "'nan' or 'drop'"),
        (lambda: ml.ALS().setParams(rnak=3), TypeError, "Did you mean 'rank'"),
        (lambda: model.recommendForAllUsers(0), ConfigError, "at least 1"),
        (lambda: ml.ALSModel.load(str(tmp_path)), InputError, "holds no saved ALSModel"),
    ):
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.public_data
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rank": 64, "regParam": 0.15},
        {"implicitPrefs": True},
        {"implicitPrefs": True, "rank": 64, "regParam": 0.3, "alpha": 2.0},
    ],
)
def test_quality_on_movielens_equals_mllib_s(spark, datasets, tmp_path, settings):
    spark.sparkContext.setCheckpointDir(str(tmp_path))  # or MLlib's lineage overflows the stack
    files = [str(datasets / f"movielens-small/{name}.csv") for name in ("train", "test")]
    train, test = (spark.read.csv(each, header=True, inferSchema=True).cache() for each in files)
    seen, wanted = (pd.read_csv(each).groupby("userId")["movieId"].agg(set) for each in files)

    def quality(module):
        als = module.ALS(userCol="userId", itemCol="movieId", seed=0, **settings).setNumBlocks(2)
        model = als.setCheckpointInterval(3).fit(train)
        if not als.getImplicitPrefs():
            return (
                model.transform(test)
                .selectExpr("sqrt(avg(pow(rating - prediction, 2)))")
                .first()[0]
            )
        made = lists(model.recommendForAllUsers(20 + max(map(len, seen))))
        best = {str(u): [str(i) for i, _ in made[u] if i not in seen[u]][:20] for u in made}
        truth = {str(user): [*map(str, items)] for user, items in wanted.items()}
        return trec_metrics(best, truth, 20)["ndcg@20"].mean()

    ours, theirs = quality(ml), quality(stock)
    print(f"{settings}: ours {ours:.4f}, MLlib's {theirs:.4f}")
    assert ours == pytest.approx(
        theirs, **{"rel": 0.02} if "implicitPrefs" in settings else {"abs": 0.01}
    )
