// Converts decision values to probabilities.
#pragma once

#include <span>

namespace cusvm {

// P(positive | score) = 1 / (1 + exp(a score + b))
struct Sigmoid {
  double a, b;
};

// Platt scaling, by Newton's method with backtracking (Lin, Lin and Weng, 2007). The three arrays
// have equal lengths, and scores[i] represents counts[i] rows.
Sigmoid fit_sigmoid(std::span<const double> scores, std::span<const bool> is_positive,
                    std::span<const double> counts);

// Computes `probabilities` [row][class] from `pairwise` [row][pair], which holds P(a | a or b) for
// the pairs a < b. This is the second method of Wu, Lin and Weng (2004). It uses LIBSVM's stopping
// criterion, so both give the same output for the same model.
void couple_pairwise_probabilities(std::span<const double> pairwise, int class_count,
                                   double* probabilities);

}  // namespace cusvm
