// Converts the decision values of one row to a class label, or to a score for each class.
#pragma once

#include <cstdint>

#include "core/host_device.hpp"

namespace cusvm {

enum class MulticlassRule : int {
  OneVsOne,   // one value per pair a < b, positive for a; ties in votes go to the first class
  OneVsRest,  // one value per class; the largest wins
  Tree,       // one value per node, positive for its left child
};

// Nodes are numbered in preorder. A negative child is a leaf, and its class is ~child.
struct TreeNode {
  int left, right;
};

// The label of a row whose class could have been changed by rounding errors.
inline constexpr int kNeedsFloat64 = -1;
// The label of a row whose class also depends on the tree nodes outside its path.
inline constexpr int kNeedsAllNodes = -2;

struct ClassVotes {
  int count;
  bool is_uncertain;  // true if rounding errors could have changed one of the class's votes
};

// The decision values of one row. is_positive() sets `is_uncertain` if its argument is within
// `error_bound` of zero or is not finite.
struct DecisionValues {
  const double* data;
  int64_t stride;
  double error_bound;  // a negative value disables the check
  bool is_uncertain = false;

  CUSVM_HOST_DEVICE double operator[](int64_t output) const { return data[output * stride]; }

  CUSVM_HOST_DEVICE bool is_positive(double value) {
    is_uncertain |= error_bound >= 0 && !(absolute(value) > error_bound && absolute(value) < 1e300);
    return value > 0;
  }

  CUSVM_HOST_DEVICE bool wins_pair(int a, int b, int class_count) {
    const int64_t low = minimum(a, b), high = maximum(a, b);
    return is_positive((*this)[low * (2 * class_count - low - 3) / 2 + high - 1]) == (a < b);
  }

  CUSVM_HOST_DEVICE ClassVotes count_votes(int a, int class_count) const {
    DecisionValues values{data, stride, error_bound};
    int count = 0;
    for (int b = 0; b < class_count; ++b) count += b != a && values.wins_pair(a, b, class_count);
    return {count, values.is_uncertain};
  }
};

// Returns the first class with the most votes, where get_votes(class) returns ClassVotes. If that
// class wins all its pairs, rounding errors in the other pairs cannot change the label.
template <class GetVotes>
CUSVM_HOST_DEVICE int select_most_voted_class(int class_count, GetVotes get_votes) {
  int best_class = 0, max_count = -1;
  bool is_uncertain = false;
  for (int a = 0; a < class_count; ++a) {
    const ClassVotes votes = get_votes(a);
    if (votes.count == class_count - 1) return votes.is_uncertain ? kNeedsFloat64 : a;
    is_uncertain |= votes.is_uncertain;
    if (votes.count > max_count) max_count = votes.count, best_class = a;
  }
  return is_uncertain ? kNeedsFloat64 : best_class;
}

CUSVM_HOST_DEVICE int vote_one_vs_one(DecisionValues values, int class_count) {
  // In almost every row one class wins all its pairs. Sequential elimination finds that class
  // without counting the votes of the others.
  int best_class = 0;
  for (int b = 1; b < class_count; ++b) {
    best_class = values.wins_pair(best_class, b, class_count) ? best_class : b;
  }
  const ClassVotes votes = values.count_votes(best_class, class_count);
  if (votes.count == class_count - 1) return votes.is_uncertain ? kNeedsFloat64 : best_class;
  return select_most_voted_class(class_count,
                                 [&](int a) { return values.count_votes(a, class_count); });
}

CUSVM_HOST_DEVICE int select_largest_value(DecisionValues& values, int class_count) {
  int best_class = 0;
  for (int b = 1; b < class_count; ++b) {
    if (values.is_positive((values[b] - values[best_class]) / 2)) best_class = b;
  }
  return best_class;
}

CUSVM_HOST_DEVICE int select_child(const TreeNode* tree, int node, DecisionValues& values) {
  return values.is_positive(values[node]) ? tree[node].left : tree[node].right;
}

CUSVM_HOST_DEVICE double compute_hinge_loss(double value, double margin) {
  return maximum(margin - value, 0.0);
}

// The loss of a class is the sum of the hinge losses at the nodes on the path to its leaf, and the
// class with the minimum loss is predicted. Following the signs of the decision values almost
// always finds that class, and reads only one path. Returns kNeedsAllNodes if another class could
// have a lower loss.
CUSVM_HOST_DEVICE int traverse_tree(const TreeNode* tree, double margin, DecisionValues& values) {
  double loss = 0, min_other_loss = 1e300, loss_error_bound = 0;
  int node = 0;
  for (; node >= 0; node = select_child(tree, node, values)) {
    if (!(absolute(values[node]) < 1e300) && values.error_bound >= 0) return kNeedsFloat64;
    min_other_loss = minimum(loss + margin + absolute(values[node]), min_other_loss);
    loss += compute_hinge_loss(absolute(values[node]), margin);
    loss_error_bound += 2 * maximum(values.error_bound, 0.0);
  }
  if (margin == 0 || loss + loss_error_bound < min_other_loss) return ~node;
  values.is_uncertain = false;
  return kNeedsAllNodes;
}

CUSVM_HOST_DEVICE int predict_label(MulticlassRule rule, int class_count, const TreeNode* tree,
                                    double tree_margin, DecisionValues values) {
  const int label = rule == MulticlassRule::Tree       ? traverse_tree(tree, tree_margin, values)
                    : rule == MulticlassRule::OneVsOne ? vote_one_vs_one(values, class_count)
                                                       : select_largest_value(values, class_count);
  return values.is_uncertain ? kNeedsFloat64 : label;
}

// Scores each class as scikit-learn's decision_function does: its votes, where a zero counts for
// the pair's first class, plus its summed values mapped into (-1/3, 1/3) to break ties. `values`
// has one entry per pair. `scores` and the scratch array `sums` have class_count entries.
inline void score_one_vs_one(const double* values, int class_count, double* sums, double* scores) {
  for (int a = 0; a < class_count; ++a) sums[a] = scores[a] = 0;
  for (int a = 0; a < class_count; ++a) {
    double sum = 0, vote_count = 0;
    for (int b = a + 1; b < class_count; ++b, ++values) {
      const double vote_for_b = *values < 0;
      vote_count += 1 - vote_for_b, scores[b] += vote_for_b;
      sum += *values, sums[b] -= *values;
    }
    sum += sums[a];
    scores[a] = scores[a] + vote_count + sum / (3 * (absolute(sum) + 1));
  }
}

// Scores each class by its negated loss. With a margin of 0, as in format version 1, the score is
// the minimum signed value on the path instead. `values` and the scratch array `node_scores` have
// node_count entries, and `scores` has one more.
inline void score_tree(const double* values, const TreeNode* tree, int node_count, double margin,
                       double* node_scores, double* scores) {
  for (int node = 0; node < node_count; ++node) {
    const auto score_child = [&](int child, double value) {
      double score = margin == 0 ? value : 0 - compute_hinge_loss(value, margin);
      if (node > 0) {
        score = margin == 0 ? minimum(node_scores[node], score) : node_scores[node] + score;
      }
      (child < 0 ? scores[~child] : node_scores[child]) = score;
    };
    score_child(tree[node].left, values[node]);
    score_child(tree[node].right, -values[node]);
  }
}

}  // namespace cusvm
