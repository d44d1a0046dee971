// Chooses the splits of the multiclass tree, before any training.
#pragma once

#include <span>
#include <vector>

#include "core/decision.hpp"
#include "core/thread_pool.hpp"

namespace cusvm {

// Merges the most confusable groups of classes first, so that they are separated last, by a
// dedicated node. `gram` [n][n] is the kernel matrix of a sample with these `labels` [n]. Returns
// the nodes in preorder.
std::vector<TreeNode> build_tree(std::span<const double> gram, std::span<const int> labels,
                                 int class_count, ThreadPool& pool);

}  // namespace cusvm
