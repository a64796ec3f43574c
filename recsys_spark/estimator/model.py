"""`recsys_spark.ml.ALSModel`."""

from typing import NoReturn, Self
from uuid import uuid4

from pyspark.ml import Model, recommendation
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegerType

from recsys_spark.engine.spark import ml_internals
from recsys_spark.engine.spark.compatibility import refuse_on_connect
from recsys_spark.engine.spark.shipping import prepare_executors
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.estimator import ids, ranking, saving
from recsys_spark.estimator.params import setter
from recsys_spark.estimator.ranking import IdSide
from recsys_spark.estimator.trained_with import training_getter
from recsys_spark.estimator.training import FittedAls
from recsys_spark.tables.columns import quoted


class ALSModel(Model, ml_internals.ModelParams, MLWritable, MLReadable["ALSModel"]):
    """A fitted ALS model, with the parameters and methods of `pyspark.ml`'s.

    `ALS.fit` and `ALSModel.load` make one. `load` also opens a model that MLlib saved, and a run's
    `model/` folder, which then answers by the real ids.

    Example::

        model = ALS(rank=32).fit(ratings)
        model.transform(pairs)
        model.recommendForAllUsers(10, exclude=ratings)
    """

    __module__ = "recsys_spark.ml"  # saved models name their class

    def __init__(self, fitted: FittedAls) -> None:
        super().__init__()
        self._setDefault(userCol="user", itemCol="item", coldStartStrategy="nan")
        self._fitted = fitted

    setUserCol = setter("userCol")
    setItemCol = setter("itemCol")
    setColdStartStrategy = setter("coldStartStrategy")
    setPredictionCol = setter("predictionCol")
    setBlockSize = setter("blockSize")

    getRank = training_getter("rank")
    getMaxIter = training_getter("maxIter")
    getRegParam = training_getter("regParam")
    getAlpha = training_getter("alpha")
    getImplicitPrefs = training_getter("implicitPrefs")
    getNonnegative = training_getter("nonnegative")
    getSeed = training_getter("seed")
    getRatingCol = training_getter("ratingCol")
    getBiases = training_getter("biases")
    getChooseSettings = training_getter("chooseSettings")
    getCheckpointInterval = training_getter("checkpointInterval")
    getNumUserBlocks = training_getter("numUserBlocks")
    getNumItemBlocks = training_getter("numItemBlocks")
    getIntermediateStorageLevel = training_getter("intermediateStorageLevel")
    getFinalStorageLevel = training_getter("finalStorageLevel")

    @property
    def _java_obj(self) -> NoReturn:
        """Programs for MLlib reach the training parameters through this."""
        raise AttributeError(
            "This ALSModel has no Java object. In place of model._java_obj.parent().getRegParam(), "
            "call model.getRegParam(). There are also getRank(), getMaxIter(), getAlpha() and "
            "ALS's other getters. For MLlib's own model, call model.toStock()."
        )

    @property
    def rank(self) -> int:
        """The length of each vector. With biases, that is two more than the estimator's rank."""
        return self._fitted.users.width

    @property
    def userFactors(self) -> DataFrame:
        """Each user's `id` and `features`."""
        return self._fitted.users.frame

    @property
    def itemFactors(self) -> DataFrame:
        """Each item's `id` and `features`."""
        return self._fitted.items.frame

    @property
    def losses(self) -> list[float]:
        """After each iteration: the training RMSE, or with `implicitPrefs` the loss per rating."""
        return list(self._fitted.summary.get("losses", ()))

    @property
    def settings(self) -> dict[str, float]:
        """The `rank`, `regParam` and `alpha` that training used, including any that it chose."""
        names = {"rank": "rank", "regularization": "regParam", "alpha": "alpha"}
        return {names[key]: value for key, value in self._fitted.summary.items() if key in names}

    def recommendForAllUsers(self, numItems: int, exclude: DataFrame | None = None) -> DataFrame:
        """Returns each user's id and `recommendations`: their best items, each with its `rating`.

        Args:
            numItems: The length of each list.
            exclude: Pairs in the columns `userCol` and `itemCol` to leave out, such as the
                training data.

        Example::

            model.recommendForAllUsers(10, exclude=ratings).write.parquet("lists")
        """
        return ranking.recommend(*self._sides(), numItems, None, exclude)

    def recommendForAllItems(self, numUsers: int, exclude: DataFrame | None = None) -> DataFrame:
        """As `recommendForAllUsers`, with each item's best `numUsers` users."""
        users, items = self._sides()
        return ranking.recommend(items, users, numUsers, None, exclude)

    def recommendForUserSubset(
        self, dataset: DataFrame, numItems: int, exclude: DataFrame | None = None
    ) -> DataFrame:
        """As `recommendForAllUsers`, once for each known user in the `userCol` of `dataset`."""
        return ranking.recommend(*self._sides(), numItems, dataset, exclude)

    def recommendForItemSubset(
        self, dataset: DataFrame, numUsers: int, exclude: DataFrame | None = None
    ) -> DataFrame:
        """As `recommendForAllItems`, once for each known item in the `itemCol` of `dataset`."""
        users, items = self._sides()
        return ranking.recommend(items, users, numUsers, dataset, exclude)

    def toStock(self) -> recommendation.ALSModel:
        """Returns the same model as `pyspark.ml`'s own class, which needs 32-bit integer ids.

        Example::

            model.toStock().save("for_scala")
        """
        refuse_on_connect(self.userFactors.sparkSession, "toStock")
        if not all(isinstance(side.factors.id_type, IntegerType) for side in self._sides()):
            raise InputError("MLlib's model takes only 32-bit integer ids. Use this one as it is.")
        return ml_internals.stock_model(self, self.rank, self.userFactors, self.itemFactors)

    def write(self) -> MLWriter:
        """Returns a writer, as in `model.write().overwrite().save(path)`."""
        return saving.ModelWriter(self, self._fitted)

    @classmethod
    def read(cls) -> MLReader[Self]:
        """Returns the reader behind `ALSModel.load(path)`."""
        return saving.Reader("ALSModel", lambda *saved: cls(saving.read_fitted(*saved)))

    def __repr__(self) -> str:
        return f"ALSModel: uid={self.uid}, rank={self.rank}"

    def _sides(self) -> tuple[IdSide, IdSide]:
        prepare_executors(self.userFactors.sparkSession)
        users, items = self._fitted.users, self._fitted.items
        return IdSide(users, self.getUserCol()), IdSide(items, self.getItemCol())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        name, drops = self.getPredictionCol(), drops_cold(self.getColdStartStrategy())
        if name in dataset.columns:
            raise InputError(f"The column '{name}' exists already. Set another predictionCol.")
        joined, added = dataset, list[str]()
        # MLlib returns the id columns as they came on Spark 3, and in the model's type since 4.
        casts_ids = not dataset.sparkSession.version.startswith("3.")
        for factors, column in self._sides():
            key = ids.checked(dataset, column, factors.id_type)
            if casts_ids:
                joined, key = joined.withColumn(column, key), F.col(quoted(column))
            added += [uuid4().hex, uuid4().hex]
            theirs = factors.frame.toDF(*added[-2:])
            joined = joined.join(theirs, key == F.col(added[-2]), "inner" if drops else "left")
        score = F.coalesce(_dot(added[1], added[3]), F.lit(float("nan"))).cast("float")
        return joined.withColumn(name, score).drop(*added)


def drops_cold(strategy: str) -> bool:
    if strategy.lower() not in ("nan", "drop"):
        raise ConfigError(f"coldStartStrategy must be 'nan' or 'drop', not {strategy!r}.")
    return strategy.lower() == "drop"


def _dot(first: str, second: str) -> Column:
    products = F.zip_with(first, second, lambda a, b: a * b)
    return F.aggregate(products, F.lit(0.0), lambda total, term: total + term)
