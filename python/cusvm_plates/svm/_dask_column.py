"""Predictions as a column of a Dask data frame. Only this module requires pandas."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from dask.dataframe.api import new_collection
from dask.dataframe.dask_expr._expr import Elemwise

from cusvm_plates.svm._dask_chunks import Collection
from cusvm_plates.svm._typing import Predictor

PREDICTION_COLUMN = "_prediction"


@dataclass(frozen=True)
class ColumnPredictor:
    predict: Predictor
    sample_output: np.ndarray  # (1,); it determines the dtype
    token: str  # It identifies `predict`, so that Dask's optimizer does not hash the model.

    def __dask_tokenize__(self) -> str:
        return self.token

    def to_series(self, frame: Collection, features: Collection) -> Collection:
        """Return the predictions for `features` with the index of `frame`, matched by position."""
        if features.npartitions != frame.npartitions:
            raise ValueError(
                f"Cannot assign predictions with {features.npartitions} partitions to a data "
                f"frame with {frame.npartitions}."
            )
        return new_collection(_AppendPredictions(frame.expr, features.expr, self))[
            PREDICTION_COLUMN
        ]


def _append_predictions(
    frame: pd.DataFrame, features: pd.DataFrame, predictor: ColumnPredictor
) -> pd.DataFrame:
    dtype = pd.Series(predictor.sample_output).dtype
    column = pd.Series(predictor.predict(features), frame.index, dtype)
    return frame.assign(**{PREDICTION_COLUMN: column})


class _AppendPredictions(Elemwise):
    """`frame` with one more column. Dask's optimizer must select the same rows from both inputs.

    It has all the columns of `frame`, because each subset of them could get its own shuffle. It is
    not a `map_partitions`, because `head` of a sorted frame would then differ in its tied rows.
    """

    _parameters: ClassVar[list[str]] = ["frame", "features", "predictor"]
    operation = staticmethod(_append_predictions)

    def _divisions(self) -> Any:
        return self.frame.divisions
