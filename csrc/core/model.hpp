// A trained model, and the order in which prediction evaluates it.
#pragma once

#include <vector>

#include "core/decision.hpp"
#include "core/matrix.hpp"
#include "core/schedule_view.hpp"

namespace cusvm {

// Output o of a row x is intercept[o] + sum_j coef(o, j) K(x, vector j). The model does not own its
// arrays.
struct Model {
  Kernel kernel;
  // The support vectors. For a precomputed kernel it has no rows, and the column count of the
  // input.
  Input vectors;
  Indices support;  // for a precomputed kernel: the input column of each support vector
  std::span<const int64_t> coef_start;  // CSR offsets of coef [output + 1]
  Indices coef_indices;
  std::span<const double> coef_values, intercept;
  MulticlassRule rule;
  int class_count;
  std::span<const TreeNode> tree;
  double tree_margin = 0;  // see traverse_tree
};

// The chunks of support vectors that one node evaluates, once each, and the outputs to which they
// are added. A tree has one range per node, with the vectors that no ancestor has evaluated, so a
// row is compared only with the vectors on its path. Any other model has a single range.
struct NodeRange {
  int first_chunk, end_chunk;
  int first_output, end_output;
};

template <class T>
struct Schedule {
  Kernel kernel;
  MulticlassRule rule;
  int class_count;
  std::vector<TreeNode> tree;
  double tree_margin;
  std::vector<double> intercept;

  Layout layout;
  Matrix<T> matrix;           // the support vectors, if the host has encoded them
  double rounding_error = 0;  // the estimated rounding error of an output

  std::vector<NodeRange> node_ranges;
  std::vector<Chunk> chunks;
  std::vector<int> vectors;
  std::vector<TermRange> term_ranges;
  std::vector<Term<T>> terms;

  // The first constructor does not encode the support vectors. The device does that, and then sets
  // `layout` and `rounding_error`. The second constructor encodes them on the host.
  Schedule(const Model& model, int chunk_size);
  Schedule(const Model& model, int chunk_size, SparsityThresholds sparsity, ThreadPool& pool);

  void estimate_rounding_error(std::span<const Norm> norms);

  int output_count() const { return int(intercept.size()); }
  std::span<const TermRange> get_term_ranges(const Chunk& chunk) const {
    return {term_ranges.data() + chunk.first_range, term_ranges.data() + chunk.end_range};
  }

 private:
  void add_subtree(const Model& model, int node, int chunk_size, std::vector<int>& local_index);
  void add_node_range(const Model& model, Indices vector_indices, int first_output, int end_output,
                      int chunk_size, std::vector<int>& local_index);
};

// The destination of a prediction. Exactly one of `values` [row][output] and `labels` [row] is set.
struct Outputs {
  double* values = nullptr;
  int* labels = nullptr;
  double error_bound = -1;  // see DecisionValues
};

}  // namespace cusvm
