// Nesterov extrapolation between outer iterations. At a large C the problem is ill-conditioned and
// SMO oscillates, so continuing in the direction of the last iteration saves most of its steps. The
// gradient is linear in beta and is extrapolated too, so only the variables that are clipped to a
// bound require kernel values.
#pragma once

#include <cstdint>

#include "core/smo_step.hpp"

namespace cusvm {

// Higher factors overshoot more than they gain.
inline constexpr double kMaxMomentumFactor = 0.95;
// The total number of times that an iteration's gradient update, and thus its rounding error, is
// added.
inline constexpr double kMomentumRepeatCount = 1 / (1 - kMaxMomentumFactor);

// Returns the step count at which momentum starts. Most problems converge earlier, and momentum
// would slow them down.
CUSVM_HOST_DEVICE int64_t get_momentum_start_step(int active_count) {
  constexpr int64_t kStepsPerProblem = 2000;
  constexpr int64_t kStepsPerVariable = 5;
  return kStepsPerProblem + kStepsPerVariable * active_count;
}

// `age` is the number of extrapolations since the objective last rose, including this one.
CUSVM_HOST_DEVICE double get_momentum_factor(int age) {
  return minimum(age / (age + 3.0), kMaxMomentumFactor);
}

// Returns one variable's term of the objective's change between two points. It is exact for a
// quadratic.
CUSVM_HOST_DEVICE double compute_objective_change(double previous_beta, double previous_f,
                                                  double beta, double f, double epsilon) {
  return (beta - previous_beta) * (f + previous_f) / 2 +
         epsilon * (absolute(beta) - absolute(previous_beta));
}

struct Extrapolation {
  double beta;
  double correction;  // beta minus the unclipped value, for which the gradient is extrapolated
  double slack;       // the distance from beta to its nearer limit; 0 unless the variable is free
};

// Only free variables move, and they stop at a bound or at zero.
CUSVM_HOST_DEVICE Extrapolation extrapolate_variable(double beta, double previous_beta,
                                                     double lower, double upper, double factor) {
  const double unclipped = beta + factor * (beta - previous_beta);
  if (!is_free(beta, lower, upper)) return {beta, beta - unclipped, 0};
  const double low = get_low_limit(beta, lower), high = get_up_limit(beta, upper);
  const double clipped = minimum(maximum(unclipped, low), high);
  return {clipped, clipped - unclipped, minimum(clipped - low, high - clipped)};
}

// Clipping changes a constrained sum by `excess`, which the variable with the most slack absorbs.
CUSVM_HOST_DEVICE bool can_absorb_excess(double excess, double max_slack) {
  return excess == 0 || absolute(excess) < max_slack;
}

}  // namespace cusvm
