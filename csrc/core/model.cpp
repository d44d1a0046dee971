#include "core/model.hpp"

#include <numeric>
#include <utility>

#include "core/rounding.hpp"

namespace cusvm {
namespace {

// `local_index` holds each vector's index in the node range that is being built, or one of these.
constexpr int kUnvisited = -1;  // not evaluated yet
constexpr int kOnPath = -2;     // evaluated by an ancestor

// The nodes of a subtree are consecutive. Returns the index after the last one.
int find_subtree_end(std::span<const TreeNode> tree, int node) {
  while (tree[node].left >= 0 || tree[node].right >= 0) {
    node = std::max(tree[node].left, tree[node].right);
  }
  return node + 1;
}

// Returns the maximum estimated rounding error of an output. A term range is summed in T, so each
// addition also rounds the partial sum before it.
template <class T>
double estimate_output_error(const Schedule<T>& schedule, const std::vector<double>& errors) {
  // A partial sum is rounded once, whereas a kernel value is rounded several times.
  constexpr double kPartialSumFactor = 0.2;
  std::vector<double> squared_errors(schedule.output_count());
  for (const Chunk& chunk : schedule.chunks) {
    for (const TermRange& range : schedule.get_term_ranges(chunk)) {
      double partial_sum = 0;
      for (int t = range.first_term; t < range.end_term; ++t) {
        const double error =
            schedule.terms[t].coef *
            errors[schedule.vectors[chunk.first_vector + schedule.terms[t].vector_index]];
        partial_sum += kPartialSumFactor * error;
        squared_errors[range.output] += error * error + partial_sum * partial_sum;
      }
    }
  }
  return is_all_finite(squared_errors) ? std::sqrt(std::ranges::max(squared_errors)) : INFINITY;
}

// Orders the vectors of a single-output model so that positive and negative coefficients are
// interleaved, which keeps the partial sums small.
std::vector<int> order_by_balanced_signs(const Model& model) {
  std::vector<int64_t> entries_by_sign[2];
  for (int64_t e = model.coef_start[1]; e-- > 0;) {
    entries_by_sign[model.coef_values[e] > 0].push_back(e);
  }
  std::vector<int> order;
  for (double partial_sum = 0; !entries_by_sign[0].empty() || !entries_by_sign[1].empty();) {
    auto& candidates = entries_by_sign[entries_by_sign[0].empty() ||
                                       (partial_sum < 0 && !entries_by_sign[1].empty())];
    order.push_back(model.coef_indices[candidates.back()]);
    partial_sum += model.coef_values[candidates.back()];
    candidates.pop_back();
  }
  return order;
}

}  // namespace

template <class T>
Schedule<T>::Schedule(const Model& model, int chunk_size)
    : kernel(model.kernel),
      rule(model.rule),
      class_count(model.class_count),
      tree(model.tree.begin(), model.tree.end()),
      tree_margin(model.tree_margin),
      intercept(model.intercept.begin(), model.intercept.end()) {
  int vector_count = int(model.vectors.row_count);
  if (kernel.type == KernelType::Precomputed) {
    vector_count = int(model.support.size());
    layout = Layout::from_columns(model.vectors.column_count, model.support);
  }
  std::vector<int> local_index(vector_count, kUnvisited);
  if (rule == MulticlassRule::Tree) {
    add_subtree(model, 0, chunk_size, local_index);
  } else {
    std::vector<int> all_indices(vector_count);
    std::iota(all_indices.begin(), all_indices.end(), 0);
    add_node_range(model, output_count() == 1 ? order_by_balanced_signs(model) : all_indices, 0,
                   output_count(), chunk_size, local_index);
  }
}

template <class T>
Schedule<T>::Schedule(const Model& model, int chunk_size, SparsityThresholds sparsity,
                      ThreadPool& pool)
    : Schedule(model, chunk_size) {
  if (kernel.type == KernelType::Precomputed) return;
  layout = matrix.encode_reference({model.vectors, 0, int(model.vectors.row_count)}, kernel,
                                   sparsity, pool);
  estimate_rounding_error(matrix.norms);
}

template <class T>
void Schedule<T>::estimate_rounding_error(std::span<const Norm> norms) {
  std::vector<double> errors = estimate_kernel_errors<T>(kernel, norms, layout.uses_direct_sum);
  if (kIsFloat32<T>) scale_duplicate_errors(norms, errors);
  rounding_error = estimate_output_error(*this, errors);
}

template <class T>
void Schedule<T>::add_subtree(const Model& model, int node, int chunk_size,
                              std::vector<int>& local_index) {
  std::vector<int> vector_indices;
  for (int64_t e = model.coef_start[node]; e < model.coef_start[node + 1]; ++e) {
    if (local_index[model.coef_indices[e]] == kUnvisited) {
      vector_indices.push_back(model.coef_indices[e]);
    }
  }
  add_node_range(model, vector_indices, node, find_subtree_end(tree, node), chunk_size,
                 local_index);
  for (int child : {tree[node].left, tree[node].right}) {
    if (child >= 0) add_subtree(model, child, chunk_size, local_index);
  }
  for (int vector : vector_indices) local_index[vector] = kUnvisited;
}

template <class T>
void Schedule<T>::add_node_range(const Model& model, Indices vector_indices, int first_output,
                                 int end_output, int chunk_size, std::vector<int>& local_index) {
  const int vector_count = int(vector_indices.size());
  for (int i = 0; i < vector_count; ++i) local_index[vector_indices[i]] = i;
  const auto for_each_term = [&](auto callback) {
    for (int o = first_output; o < end_output; ++o) {
      for (int64_t e = model.coef_start[o]; e < model.coef_start[o + 1]; ++e) {
        if (const int i = local_index[model.coef_indices[e]]; i >= 0) {
          callback(o, i, model.coef_values[e]);
        }
      }
    }
  };
  // Counting sort: the terms of each chunk are counted first, and then written to their indices.
  std::vector<int> chunk_indices(vector_count), next_term(ceil_div(vector_count, chunk_size));
  for (int i = 0; i < vector_count; ++i) chunk_indices[i] = i / chunk_size;
  for_each_term([&](int, int i, double) { ++next_term[chunk_indices[i]]; });
  int term_count = int(terms.size());
  for (int& next : next_term) next = std::exchange(term_count, term_count + next);
  terms.resize(term_count);
  std::vector<std::vector<TermRange>> ranges_by_chunk(next_term.size());
  for_each_term([&](int output, int i, double coef) {
    const int c = chunk_indices[i], t = next_term[c]++;
    if (ranges_by_chunk[c].empty() || ranges_by_chunk[c].back().output != output) {
      ranges_by_chunk[c].push_back({output, t, t});
    }
    ++ranges_by_chunk[c].back().end_term;
    terms[t] = {i - c * chunk_size, T(coef)};
  });
  const int first_chunk = int(chunks.size());
  for (int c = 0; c < int(ranges_by_chunk.size()); ++c) {
    const int first_range = int(term_ranges.size());
    for (const TermRange& range : ranges_by_chunk[c]) {
      const std::span range_terms(&terms[range.first_term], range.end_term - range.first_term);
      if (!std::ranges::is_sorted(range_terms, {}, &Term<T>::vector_index)) {
        std::ranges::sort(range_terms, {}, &Term<T>::vector_index);
      }
      term_ranges.push_back(range);
    }
    chunks.push_back({int(vectors.size()) + c * chunk_size,
                      std::min(chunk_size, vector_count - c * chunk_size), first_range,
                      int(term_ranges.size())});
  }
  node_ranges.push_back({first_chunk, int(chunks.size()), first_output, end_output});
  vectors.insert(vectors.end(), vector_indices.begin(), vector_indices.end());
  for (int vector : vector_indices) local_index[vector] = kOnPath;
}

template struct Schedule<float>;
template struct Schedule<double>;

}  // namespace cusvm
