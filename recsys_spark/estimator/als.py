"""`recsys_spark.ml.ALS`."""

from typing import Any, Self

from pydantic import ValidationError
from pyspark import keyword_only
from pyspark.ml import Estimator
from pyspark.ml.param import TypeConverters
from pyspark.ml.util import DefaultParamsWritable, MLReadable, MLReader, MLWriter
from pyspark.sql import DataFrame

from recsys_spark.engine.spark.ml_internals import EstimatorParams, declared
from recsys_spark.engine.spark.shipping import prepare_executors
from recsys_spark.errors import ConfigError, suggest
from recsys_spark.estimator import saving, training
from recsys_spark.estimator.model import ALSModel, drops_cold
from recsys_spark.estimator.params import getter, setter
from recsys_spark.models.als.spec import Als

_LARGEST_EXACT_RANK = 32  # beyond it, conjugate gradient is several times as fast
_CHOSEN = {"rank": "rank", "regularization": "regParam", "alpha": "alpha"}
_PARAMS = _CHOSEN | {key: key for key in ("nonnegative", "biases")} | {"iterations": "maxIter"}


class ALS(Estimator[ALSModel], EstimatorParams, DefaultParamsWritable, MLReadable["ALS"]):
    """Alternating least squares, with the parameters and defaults of `pyspark.ml`'s ALS.

    Ids may also be strings or 64-bit integers. docs/guide/8-pyspark.md lists the differences.

    Args:
        biases: Whether to learn a global bias, and one for each user and each item.
        chooseSettings: Whether `rank`, `regParam` and `alpha` are chosen from the data, unless
            you have set them.

    Example::

        als = ALS(rank=64, implicitPrefs=True, userCol="customer", itemCol="sku")
        lists = als.fit(ratings).recommendForAllUsers(10)
    """

    __module__ = "recsys_spark.ml"  # saved estimators name their class

    biases = declared("biases", "whether to learn biases", TypeConverters.toBoolean)
    chooseSettings = declared(
        "chooseSettings",
        "whether rank, regParam and alpha are chosen from the data unless they are set",
        TypeConverters.toBoolean,
    )

    _input_kwargs: dict[str, Any]

    @keyword_only
    def __init__(
        self,
        *,
        rank: int = 10,
        maxIter: int = 10,
        regParam: float = 0.1,
        numUserBlocks: int = 10,
        numItemBlocks: int = 10,
        implicitPrefs: bool = False,
        alpha: float = 1.0,
        userCol: str = "user",
        itemCol: str = "item",
        seed: int | None = None,
        ratingCol: str = "rating",
        nonnegative: bool = False,
        checkpointInterval: int = 10,
        intermediateStorageLevel: str = "MEMORY_AND_DISK",
        finalStorageLevel: str = "MEMORY_AND_DISK",
        coldStartStrategy: str = "nan",
        blockSize: int = 4096,
        biases: bool = False,
        chooseSettings: bool = False,
    ) -> None:
        super().__init__()
        # MLlib's default seed is a hash that changes with each Python process.
        self._setDefault(biases=False, chooseSettings=False, seed=0)
        self.setParams(**self._input_kwargs)

    def setParams(self, **params: Any) -> Self:
        """Sets any parameters by name, as in `als.setParams(rank=32, maxIter=5)`."""
        for name in (name for name in params if not hasattr(type(self), name)):
            known = (param.name for param in self.params)
            raise TypeError(f"ALS has no parameter {name!r}.{suggest(name, known)}")
        return self._set(**params)

    setRank = setter("rank")
    setMaxIter = setter("maxIter")
    setRegParam = setter("regParam")
    setImplicitPrefs = setter("implicitPrefs")
    setAlpha = setter("alpha")
    setNonnegative = setter("nonnegative")
    setSeed = setter("seed")
    setUserCol = setter("userCol")
    setItemCol = setter("itemCol")
    setRatingCol = setter("ratingCol")
    setPredictionCol = setter("predictionCol")
    setColdStartStrategy = setter("coldStartStrategy")
    setCheckpointInterval = setter("checkpointInterval")
    setNumUserBlocks = setter("numUserBlocks")
    setNumItemBlocks = setter("numItemBlocks")
    setIntermediateStorageLevel = setter("intermediateStorageLevel")
    setFinalStorageLevel = setter("finalStorageLevel")
    setBlockSize = setter("blockSize")
    setBiases, getBiases = setter("biases"), getter("biases")
    setChooseSettings, getChooseSettings = setter("chooseSettings"), getter("chooseSettings")

    def setNumBlocks(self, value: int) -> Self:
        """Sets both :py:attr:`numUserBlocks` and :py:attr:`numItemBlocks`."""
        return self.setParams(numUserBlocks=value, numItemBlocks=value)

    def fitFrom(self, dataset: DataFrame, start: ALSModel) -> ALSModel:
        """As `fit`, but known users begin from their vectors in `start`, so few iterations do.

        Args:
            dataset: All the ratings, and not only the new ones.
            start: An earlier model with the same rank, `implicitPrefs`, `biases` and `nonnegative`.

        Example::

            today = als.setMaxIter(3).fitFrom(ratings, ALSModel.load("yesterday"))
        """
        spec = self._spec()
        # A model of MLlib's has no summary, and tells only its rank.
        summary = start._fitted.summary or spec.model_dump() | {"rank": start.rank, "biases": False}
        spec = spec.model_copy(update={"rank": spec.rank or summary["rank"]})
        if key := spec.obstacle_to_warm_start(summary):
            name = "implicitPrefs" if key == "feedback" else key
            raise ConfigError(f"The model to start from differs in {name}. Set that, or use `fit`.")
        return self._model(dataset, spec, start._fitted._replace(summary=summary))

    def write(self) -> MLWriter:
        """Returns the writer behind `save`, as in `als.write().overwrite().save(path)`."""
        return saving.Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        """Returns the reader behind `ALS.load(path)`."""
        return saving.Reader("ALS", lambda *_: cls())

    def _fit(self, dataset: DataFrame) -> ALSModel:
        return self._model(dataset, self._spec(), None)

    def _model(self, dataset: DataFrame, spec: Als, start: training.FittedAls | None) -> ALSModel:
        drops_cold(self.getColdStartStrategy())  # so that a typo is reported before training
        prepare_executors(dataset.sparkSession)
        columns = training.RatingColumns(self.getUserCol(), self.getItemCol(), self.getRatingCol())
        every = max(0, self.getCheckpointInterval())
        fitted = training.fit(dataset, columns, spec, every, start)
        params = {param.name: value for param, value in self.extractParamMap().items()}
        model = ALSModel(fitted._replace(params=params))
        return self._copyValues(model._resetUid(self.uid))

    def _spec(self) -> Als:
        values = {key: self.getOrDefault(name) for key, name in _PARAMS.items()}
        if self.getChooseSettings():
            values |= {key: None for key, name in _CHOSEN.items() if not self.isSet(name)}
        is_exact = 0 < (values["rank"] or 0) <= _LARGEST_EXACT_RANK
        values["solver"] = "cholesky" if is_exact else "cg"
        values["feedback"] = "implicit" if self.getImplicitPrefs() else "explicit"
        try:
            return Als(
                **values, warm_iterations=self.getMaxIter(), seed=(self.getSeed() or 0) % 2**63
            )
        except ValidationError as error:
            problem = error.errors()[0]
            name, reason = _PARAMS[str(problem["loc"][0])], problem["msg"].removeprefix("Input ")
            raise ConfigError(f"{name} {reason}.") from None
