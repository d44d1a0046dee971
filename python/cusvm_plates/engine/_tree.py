"""The binary tree of classes for multiclass="tree"."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from cusvm_plates._public import set_module
from cusvm_plates.engine._native import CPU

# The splits are chosen from about this many rows. More rows cost time and did not change accuracy.
SAMPLE_ROW_COUNT = 1500
# A decision value at least this far from zero adds no loss to the classes on its side. Margins from
# 0.5 to 1 were equally accurate on the workloads, and with a wider one more rows need every node.
TREE_MARGIN = 0.75
# If the nodes on a row's path use this fraction of all rows as support vectors, they overfit their
# splits. The tree is then far less accurate than one-vs-one, and saves little time.
MAX_SUPPORT_FRACTION = 0.45
# With fewer classes the paths are so short that the loss still identifies the correct class.
MIN_CLASSES_FOR_SUPPORT_CHECK = 12


@set_module("cusvm_plates")
@dataclass(frozen=True, eq=False)
class ClassTree:
    """A binary tree with an SVM at each node and a class at each leaf. `print` draws it.

    Attributes
    ----------
    children : array of shape (n_classes - 1, 2)
        The left and right child of each node, in preorder. A negative child is the class
        ``classes[~child]``. A positive decision value selects the left child. There are no nodes
        if the splits overfitted and the fit fell back to one-vs-one.
    classes : array of shape (n_classes,)
    """

    children: np.ndarray
    classes: np.ndarray

    def split(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes in the left and in the right subtree of `node`."""
        if len(self.children) == 0:
            raise IndexError(
                f"node={node} is out of range: tree_ has no nodes, because multiclass='tree' fell "
                f"back to one-vs-one for these {len(self.classes)} classes."
            )
        left, right = list_node_sides(self.children)[node]
        return self.classes[left], self.classes[right]

    def __str__(self) -> str:
        if len(self.children) == 0:
            return f"one-vs-one among all {len(self.classes)} classes"
        return "\n".join(self._format_lines())

    def _format_lines(self) -> Iterator[str]:
        stack = [(0, "", "")]
        while stack:
            node, prefix, indent = stack.pop()
            yield prefix + (f"node {node}" if node >= 0 else str(self.classes[~node]))
            if node >= 0:
                stack.append((self.children[node, 1], indent + "└─ ", indent + "   "))
                stack.append((self.children[node, 0], indent + "├─ ", indent + "│  "))


def list_node_sides(children: np.ndarray) -> list[tuple[list[int], list[int]]]:
    """Return the class indices in the left and in the right subtree of each node."""
    sides: list[tuple[list[int], list[int]]] = [([], [])] * len(children)
    for node in reversed(range(len(children))):
        left, right = (
            [~child] if child < 0 else sorted(sides[child][0] + sides[child][1])
            for child in children[node].tolist()
        )
        sides[node] = (left, right)
    return sides


def is_valid_tree(children: np.ndarray, class_count: int) -> bool:
    """Return whether the nodes are in preorder and each class is exactly one leaf."""
    node_count, leaves, stack = 0, [], [0]
    while stack:
        node = stack.pop()
        if node < 0:
            leaves.append(~node)
        elif node == node_count < len(children):
            node_count += 1
            stack += children[node, ::-1].tolist()
        else:
            return False
    return node_count == len(children) and sorted(leaves) == list(range(class_count))


def sample_tree_rows(class_start: np.ndarray) -> np.ndarray:
    """Return the sample that the tree is built from, as indices into the rows ordered by class.

    `class_start` (n_classes + 1,) holds the classes' offsets in that order.
    """
    sizes = np.diff(class_start)
    sample_sizes = np.minimum(sizes, max(SAMPLE_ROW_COUNT // len(sizes), 2))
    classes = zip(class_start, sizes, sample_sizes, strict=False)
    return np.concatenate([start + np.arange(n) * size // n for start, size, n in classes])


def build_tree(
    compute_gram: Callable[[np.ndarray], np.ndarray], class_start: np.ndarray
) -> np.ndarray:
    """Return the children (n_classes - 1, 2) of a tree that splits the most similar classes last.

    `compute_gram(indices)` returns the kernel matrix of those rows, in the order by class.
    """
    indices = sample_tree_rows(class_start)
    labels = np.searchsorted(class_start, indices, side="right") - 1
    return CPU.build_tree(compute_gram(indices), labels, len(class_start) - 1)


def exceeds_support_fraction(
    children: np.ndarray, coef: sp.csr_array, class_start: np.ndarray
) -> bool:
    """Return whether the mean path uses over MAX_SUPPORT_FRACTION of the rows as support vectors.

    `coef` (n_nodes, n_rows) holds the dual coefficients.
    """
    sizes = np.diff(class_start)
    if len(sizes) < MIN_CLASSES_FOR_SUPPORT_CHECK:
        return False
    subtree_sizes = np.array(
        [sizes[left + right].sum() for left, right in list_node_sides(children)]
    )
    coef_csc = coef.tocsc()
    # For each support vector, the node nearest to the root that uses it.
    top_nodes = coef_csc.indices[coef_csc.indptr[:-1][np.diff(coef_csc.indptr) > 0]]
    return bool(subtree_sizes[top_nodes].sum() > MAX_SUPPORT_FRACTION * sizes.sum() ** 2)
