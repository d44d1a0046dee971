"""Strategies that reduce multiclass classification to binary SVMs.

Each binary SVM is one output of the model. Decision values have LIBSVM's signs.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._matrix_utils import to_dense
from cusvm_plates.engine._native import CPU, NO_CHILDREN, FeatureMatrix, MulticlassRule
from cusvm_plates.engine._problems import NEGATIVE, POSITIVE, Problems
from cusvm_plates.engine._tree import list_node_sides
from cusvm_plates.hardware import get_namespace, to_host


class MulticlassStrategy(ABC):
    name: ClassVar[str]
    rule: ClassVar[int]

    def __init__(
        self, class_count: int, children: np.ndarray = NO_CHILDREN, margin: float = 0.0
    ) -> None:
        """`children` and `margin` apply only to a tree."""
        self.class_count, self.children, self.margin = class_count, children, margin

    @property
    @abstractmethod
    def output_count(self) -> int: ...

    @abstractmethod
    def build_problems(self) -> Problems:
        """Create one problem for each output. The problems' groups are the classes."""

    def compute_class_scores(self, values: np.ndarray) -> np.ndarray:
        """Map decision values (n_rows, n_outputs) to scores (n_rows, n_classes).

        The predicted class has the highest score. csrc/core/decision.hpp defines the scores.
        """
        scores = CPU.compute_class_scores(
            to_host(values), self.class_count, self.children, self.margin
        )
        return get_namespace(values).asarray(scores)

    def predict_class_indices(self, values: np.ndarray, *, break_ties: bool) -> np.ndarray:
        """Map decision values (n_rows, n_outputs) to class indices (n_rows,)."""
        return self.compute_class_scores(values).argmax(axis=1)

    @abstractmethod
    def combine_probabilities(self, positive: np.ndarray, thread_count: int) -> np.ndarray:
        """Map each output's P(positive side) (n_rows, n_outputs) to (n_rows, n_classes)."""

    @property
    def coef_row_count(self) -> int:
        """Number of rows in `dual_coef_`: `n_classes - 1` for one-vs-one, else one per output."""
        return self.output_count

    def get_coef_rows(self, outputs: np.ndarray, vector_classes: np.ndarray) -> np.ndarray:
        """Return the row in `dual_coef_` of each pair (output, class of the support vector)."""
        return outputs

    def expand_dual_coef(self, dual_coef: FeatureMatrix, n_support: np.ndarray) -> sp.csr_array:
        """Convert `dual_coef_` to shape (n_outputs, n_support_vectors)."""
        return sp.csr_array(dual_coef)


class OneVsOne(MulticlassStrategy):
    """One binary SVM for each pair of classes a < b, with a on the positive side.

    `dual_coef_` has LIBSVM's layout: a support vector has one row for each class except its own.
    """

    name = "ovo"
    rule = int(MulticlassRule.ONE_VS_ONE)

    @property
    def output_count(self) -> int:
        return self.class_count * (self.class_count - 1) // 2

    def build_problems(self) -> Problems:
        pairs = np.stack(np.triu_indices(self.class_count, 1), axis=1)
        roles = np.tile([POSITIVE, NEGATIVE], len(pairs))
        return Problems(np.arange(0, pairs.size + 1, 2), pairs.ravel(), roles, np.ones(pairs.size))

    def predict_class_indices(self, values: np.ndarray, *, break_ties: bool) -> np.ndarray:
        if self.class_count == 2:
            return (values[:, 0] <= 0).astype(np.intp)
        if break_ties:
            return super().predict_class_indices(values, break_ties=True)
        # A zero is a vote for the pair's second class, whereas the scores count it for the first.
        return self.compute_class_scores(np.where(values > 0, 1.0, -1.0)).round().argmax(axis=1)

    def combine_probabilities(self, positive: np.ndarray, thread_count: int) -> np.ndarray:
        return CPU.couple_pairwise_probabilities(positive, self.class_count, thread_count)

    @property
    def coef_row_count(self) -> int:
        return self.class_count - 1

    def get_coef_rows(self, outputs: np.ndarray, vector_classes: np.ndarray) -> np.ndarray:
        if self.class_count == 2:
            return outputs
        low, high = np.triu_indices(self.class_count, 1)
        other_classes = (low + high)[outputs] - vector_classes
        return np.asarray(other_classes - (other_classes > vector_classes))

    def expand_dual_coef(self, dual_coef: FeatureMatrix, n_support: np.ndarray) -> sp.csr_array:
        matrix = to_dense(dual_coef)
        rows, vectors = matrix.nonzero()
        vector_classes = np.repeat(np.arange(self.class_count), n_support)[vectors]
        other_classes = rows + (rows >= vector_classes)
        low = np.minimum(vector_classes, other_classes)
        high = np.maximum(vector_classes, other_classes)
        outputs = low * (2 * self.class_count - low - 3) // 2 + high - 1
        shape = (self.output_count, matrix.shape[1])
        return sp.csr_array((matrix[rows, vectors], (outputs, vectors)), shape)


class OneVsRest(MulticlassStrategy):
    name = "ovr"
    rule = int(MulticlassRule.ONE_VS_REST)

    @property
    def output_count(self) -> int:
        return self.class_count

    def build_problems(self) -> Problems:
        indices = list(range(self.class_count))
        return Problems.from_sides(([a], indices[:a] + indices[a + 1 :]) for a in indices)

    def compute_class_scores(self, values: np.ndarray) -> np.ndarray:
        return values

    def combine_probabilities(self, positive: np.ndarray, thread_count: int) -> np.ndarray:
        return np.asarray(positive / positive.sum(axis=1, keepdims=True))


class MultiLabel(OneVsRest):
    """One binary SVM for each column of an indicator matrix. A row may have several labels."""

    name = "multilabel"

    def combine_probabilities(self, positive: np.ndarray, thread_count: int) -> np.ndarray:
        """Couple each label's two classes, as a binary classifier does. Rows do not sum to 1."""
        pairs = OneVsOne(2).combine_probabilities(1 - positive.reshape(-1, 1), thread_count)
        return pairs[:, 1].reshape(positive.shape)


class Tree(MulticlassStrategy):
    """One binary SVM for each node of a class tree, with the left subtree on the positive side."""

    name = "tree"
    rule = int(MulticlassRule.TREE)

    @property
    def output_count(self) -> int:
        return self.class_count - 1

    def build_problems(self) -> Problems:
        return Problems.from_sides(list_node_sides(self.children))

    def combine_probabilities(self, positive: np.ndarray, thread_count: int) -> np.ndarray:
        """Multiply the probabilities of the edges on the path from the root to each class."""
        negative = 1 - positive
        products: dict[int, np.ndarray] = {}
        for node, children in enumerate(self.children.tolist()):
            for child, edge in zip(children, (positive[:, node], negative[:, node]), strict=True):
                products[child] = products[node] * edge if node else edge
        return np.stack([products[~index] for index in range(self.class_count)], axis=1)


MULTICLASS_STRATEGIES: dict[str, type[MulticlassStrategy]] = {
    strategy.name: strategy for strategy in (OneVsOne, OneVsRest, Tree)
}
