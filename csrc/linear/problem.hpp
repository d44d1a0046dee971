// One linear SVM: minimise |w|²/2, or |w|₁, plus the loss that LossView defines. The interval of a
// row is [1, ∞) or (-∞, -1] in classification, and its target ± epsilon in regression.
#pragma once

#include "linear/rows.hpp"

namespace cusvm::linear {

struct Settings {
  bool is_squared;  // the loss
  bool has_l1_penalty;
  bool is_classifier;
  bool uses_dual_rule;  // whether LIBLINEAR would solve the dual, which has another stopping rule
  double tolerance;
  int max_iterations;
  double max_dual_passes;  // limits coordinate descent on the plain loss, in passes over all rows
};

struct Problem {
  const Rows& rows;
  Settings settings;
  Vector lower, upper, cost;
  double primal_tolerance;  // of the gradient's norm, relative to its norm at w = 0
  double progress_weight;   // this problem's fraction of the fit
  double progress = 0;

  // Checks for cancellation, and reports how far `error` has fallen on a logarithmic scale.
  void report_progress(double initial_error, double error, double target_error) {
    rows.pool.throw_if_cancelled();
    set_progress(std::log(initial_error / error) / std::log(initial_error / target_error));
  }

  void set_progress(double fraction) {
    if (!(progress < fraction && fraction <= 1)) return;
    rows.pool.add_progress(progress_weight * (fraction - progress));
    progress = fraction;
  }
};

struct Solution {
  Vector w;
  int iteration_count = 0;
  bool is_converged = false;
};

// Chooses among the three methods below.
Solution solve(Problem& problem);

// Dual coordinate descent (Hsieh et al., 2008), for the L2 penalty. Its work is counted in passes
// over all rows. It stops at `max_passes`, or at base_passes + passes_per_halving * log2 of the
// factor by which its error has fallen.
Solution solve_dual(Problem& problem, int max_passes, double base_passes,
                    double passes_per_halving);

// Newton's method for the squared loss and the L2 penalty (Keerthi and DeCoste, 2005).
Solution solve_newton(Problem& problem);

// A proximal Newton method for the squared loss and the L1 penalty (Yuan, Ho and Lin, 2012).
Solution solve_l1(Problem& problem);

// A Fisher-Yates shuffle that, unlike std::shuffle, is the same in every standard library.
inline void shuffle_indices(std::span<int> indices, uint64_t& state) {
  for (uint64_t size = indices.size(); size > 1; --size) {
    state = state * 6364136223846793005 + 1442695040888963407;  // Knuth's 64-bit generator
    std::swap(indices[size - 1], indices[(state >> 32) * size >> 32]);
  }
}

}  // namespace cusvm::linear
