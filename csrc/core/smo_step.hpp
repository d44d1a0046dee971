// One SMO step (Fan, Chen and Lin, 2005): increase beta_i and decrease beta_j by the same amount.
//
// The derivative of the objective is f_i + up offset for increasing beta_i (the up gradient), and
// -(f_j + low offset) for decreasing beta_j (minus the low gradient). i is the variable of I_up
// with the minimum up gradient. Among the variables of I_low whose low gradient exceeds it, j has
// the maximum gain.
#pragma once

#include "core/host_device.hpp"

namespace cusvm {

// The offset for a direction that is blocked by a bound. It is finite, so that arithmetic on it
// does not produce NaN.
template <class T>
inline constexpr T kBlockedOffset = T(kIsFloat32<T> ? 1e30 : 1e300);

template <class T>
CUSVM_HOST_DEVICE T get_up_offset(double beta, double upper, double epsilon) {
  return beta < upper ? T(beta >= 0 ? epsilon : -epsilon) : kBlockedOffset<T>;
}

template <class T>
CUSVM_HOST_DEVICE T get_low_offset(double beta, double lower, double epsilon) {
  return -get_up_offset<T>(-beta, -lower, epsilon);
}

CUSVM_HOST_DEVICE bool is_free(double beta, double lower, double upper) {
  return lower < beta && beta < upper && beta != 0;
}

// A step ends at a bound, or at zero, where |beta| is not differentiable.
CUSVM_HOST_DEVICE double get_up_limit(double beta, double upper) { return beta < 0 ? 0 : upper; }
CUSVM_HOST_DEVICE double get_low_limit(double beta, double lower) { return beta > 0 ? 0 : lower; }

// Returns the value between `min_up` and `max_low` that is nearest to zero. Subtracting it keeps
// the gradients near zero, where T is precise. Either bound alone may be an outlier's gradient, and
// subtracting that would round all the other gradients away.
template <class T>
CUSVM_HOST_DEVICE T get_gradient_shift(T min_up, T max_low) {
  return minimum(maximum(min_up, T(0)), max_low);
}

// Returns the second derivative along the step. It has a positive lower limit, because the sigmoid
// kernel is indefinite, and because between nearly equal rows it is only rounding error.
template <class T, class V>
CUSVM_HOST_DEVICE V compute_curvature(T k_ii, V k_jj, V k_ij) {
  const T min_curvature = T(1e-12) + T(2 * kRoundoff<T>) * absolute(k_ii);
  return maximum((k_jj + k_ii) - T(2) * k_ij, V{} + min_curvature);
}

// Returns twice the objective's decrease for an unbounded step, or 0 for a non-violating pair.
template <class V>
CUSVM_HOST_DEVICE V compute_gain(V violation, V inverse_curvature) {
  const V clamped_violation = maximum(violation, V{});
  return clamped_violation * clamped_violation * inverse_curvature;
}

struct Step {
  double length;
  double beta_i, beta_j;
};

// `unbounded_length` is violation / curvature. A variable that reaches its limit is set to exactly
// that limit.
CUSVM_HOST_DEVICE Step take_step(double unbounded_length, double beta_i, double upper_i,
                                 double beta_j, double lower_j) {
  const double limit_i = get_up_limit(beta_i, upper_i), limit_j = get_low_limit(beta_j, lower_j);
  const double slack_i = limit_i - beta_i, slack_j = beta_j - limit_j;
  const double length = minimum(unbounded_length, minimum(slack_i, slack_j));
  // If the two slacks differ only by rounding, both variables must reach their limits. Otherwise a
  // tiny non-zero coefficient would remain.
  const double snap_distance =
      length + 8 * kRoundoff<double> * maximum(absolute(beta_i), absolute(beta_j));
  const bool is_bounded = length == slack_i || length == slack_j;
  return {length,
          is_bounded && slack_i <= snap_distance ? limit_i : minimum(beta_i + length, limit_i),
          is_bounded && slack_j <= snap_distance ? limit_j : maximum(beta_j - length, limit_j)};
}

}  // namespace cusvm
