#include "core/tree.hpp"

#include <algorithm>
#include <cmath>

namespace cusvm {
namespace {

using AffinityMatrix = std::vector<std::vector<double>>;

// High enough that the nearest classes dominate, and low enough that distant classes are still
// ordered.
constexpr int kAffinityExponent = 6;
// The affinity of classes that are never confused. It makes the smallest such groups merge first.
constexpr double kMinAffinity = 1e-12;

// Returns the affinity [class][class]. Each row adds (distance to its nearest row of any class /
// distance to the nearest row of b)^kAffinityExponent, divided by the size of its class, to the
// affinity between its class and b. Distances are squared, in the kernel's feature space.
AffinityMatrix compute_affinities(std::span<const double> gram, std::span<const int> labels,
                                  int class_count, ThreadPool& pool) {
  const size_t n = labels.size();
  std::vector<int> class_sizes(class_count);
  for (int label : labels) ++class_sizes[label];
  AffinityMatrix affinity(class_count, std::vector<double>(class_count, kMinAffinity));
  std::vector<double> min_distances;
  for (size_t i = 0; i < n; ++i) {
    pool.throw_if_cancelled();
    min_distances.assign(class_count, INFINITY);
    for (size_t j = 0; j < n; ++j) {
      const double distance = gram[i * n + i] + gram[j * n + j] - 2 * gram[i * n + j];
      if (j != i) {
        min_distances[labels[j]] = minimum(maximum(distance, 1e-300), min_distances[labels[j]]);
      }
    }
    const double min_distance = std::ranges::min(min_distances);
    for (int b = 0; b < class_count; ++b) {
      if (!std::isfinite(min_distances[b])) continue;
      const double contribution =
          std::pow(min_distance / min_distances[b], kAffinityExponent) / class_sizes[labels[i]];
      affinity[labels[i]][b] += contribution;
      affinity[b][labels[i]] += contribution;
    }
  }
  return affinity;
}

int append_in_preorder(const std::vector<TreeNode>& merges, int id, std::vector<TreeNode>& tree) {
  if (id < 0) return id;
  const int node = int(tree.size());
  tree.emplace_back();
  const int left = append_in_preorder(merges, merges[id].left, tree);
  const int right = append_in_preorder(merges, merges[id].right, tree);
  tree[node] = {left, right};
  return node;
}

}  // namespace

// Agglomerative clustering by the nearest-neighbour chain algorithm. Merging two groups never makes
// them more similar to a third than both were, so the chain ends at a pair that the greedy order
// would also merge, and the total time is quadratic.
std::vector<TreeNode> build_tree(std::span<const double> gram, std::span<const int> labels,
                                 int class_count, ThreadPool& pool) {
  AffinityMatrix affinity = compute_affinities(gram, labels, class_count, pool);
  std::vector<int> node_ids(class_count), group_sizes(class_count, 1), active_groups(class_count);
  for (int a = 0; a < class_count; ++a) {
    node_ids[a] = ~a;
    active_groups[a] = a;
  }
  // The mean affinity of two groups, divided by their joint size to keep the tree shallow.
  const auto compute_similarity = [&](int a, int b) {
    return affinity[a][b] /
           (double(group_sizes[a]) * group_sizes[b] * (group_sizes[a] + group_sizes[b]));
  };
  std::vector<TreeNode> merges;
  for (std::vector<int> chain; active_groups.size() > 1;) {
    pool.throw_if_cancelled();
    if (chain.empty()) chain.push_back(active_groups[0]);
    const int last = chain.back(), previous = chain.size() > 1 ? chain.end()[-2] : -1;
    int closest = previous;
    for (int c : active_groups) {
      if (c != last &&
          (closest < 0 || compute_similarity(last, c) > compute_similarity(last, closest)))
        closest = c;
    }
    // Because of rounding, `closest` may be any earlier element of the chain, not only `previous`.
    if (std::ranges::find(chain, closest) == chain.end()) {
      chain.push_back(closest);
      continue;
    }
    const auto [a, b] = std::minmax(last, closest);
    chain.erase(std::ranges::find(chain, closest), chain.end());
    merges.push_back({node_ids[a], node_ids[b]});
    node_ids[a] = int(merges.size()) - 1;
    group_sizes[a] += group_sizes[b];
    std::erase(active_groups, b);
    for (int c : active_groups) affinity[a][c] = affinity[c][a] = affinity[a][c] + affinity[b][c];
  }
  std::vector<TreeNode> tree;
  append_in_preorder(merges, node_ids[active_groups[0]], tree);
  return tree;
}

}  // namespace cusvm
