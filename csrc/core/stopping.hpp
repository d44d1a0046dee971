// The solver's policies for stopping, for the accuracy of each subproblem, and for shrinking.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/momentum.hpp"

namespace cusvm {

enum class Status : int {
  Running,
  Converged,
  StepLimit,
  Imprecise,  // rounding errors are too large to verify the tolerance
  Overflow,
};

// The minimum gradient over I_up and the maximum gradient over I_low, for the variables of one
// equality constraint. A point is optimal if no pair violates, that is if max_low <= min_up.
struct GradientBounds {
  double min_up = kBlockedOffset<double>;
  double max_low = -kBlockedOffset<double>;

  CUSVM_HOST_DEVICE void include(double up_gradient, double low_gradient) {
    min_up = minimum(up_gradient, min_up);
    max_low = maximum(low_gradient, max_low);
  }
  CUSVM_HOST_DEVICE bool has_up() const { return min_up < kBlockedOffset<double> / 2; }
  CUSVM_HOST_DEVICE bool has_low() const { return max_low > -kBlockedOffset<double> / 2; }
  CUSVM_HOST_DEVICE double gap() const { return max_low - min_up; }
  CUSVM_HOST_DEVICE double midpoint() const {
    return has_up() && has_low() ? (min_up + max_low) / 2 : 0;
  }
  CUSVM_HOST_DEVICE double shift() const {
    return has_up() && has_low() ? get_gradient_shift(min_up, max_low) : 0;
  }

  // Returns true if a variable with these gradients is far from being part of a violating pair.
  CUSVM_HOST_DEVICE bool is_shrinkable(double up_gradient, double low_gradient) const {
    // The margin as a fraction of the gap. Without it, many variables must be unshrunk.
    constexpr double kMarginFraction = 0.05;
    const double margin = kMarginFraction * maximum(gap(), 0.0);
    // The bitwise operator avoids a branch, so that loops over this function vectorise.
    return (up_gradient > max_low + margin) & (low_gradient < min_up - margin);
  }
};

// The number of outer iterations between attempts to shrink. An attempt costs a pass over the
// variables, and few become shrinkable in one iteration.
inline constexpr int kShrinkInterval = 2;

// Every shrink level costs a pass when it is unshrunk, so it must remove 1 in this many variables.
inline constexpr int kShrinkDivisor = 4;

// A level is unshrunk once the gap has fallen to this fraction, so a fit does so only a few times.
inline constexpr double kUnshrinkGapFraction = 0.01;

// The gap is a difference of two extremes, each with the largest of many float32 errors. This
// factor covered all cases in the benchmark workloads.
inline constexpr double kGapErrorFactor = 4.5;

CUSVM_HOST_DEVICE bool is_worth_shrinking(int kept_count, int active_count) {
  return kept_count > 0 && int64_t{kShrinkDivisor} * (active_count - kept_count) >= active_count;
}

// A problem that does not converge must terminate even if `max_steps` is -1. Hard but solvable
// problems, such as a linear kernel on unscaled features, take about ten million steps.
CUSVM_HOST_DEVICE int64_t get_step_limit(int64_t max_steps, int variable_count) {
  constexpr int64_t kBaseStepCount = 50'000'000;
  constexpr int64_t kStepsPerVariable = 2000;
  return max_steps >= 0 ? max_steps : kBaseStepCount + kStepsPerVariable * variable_count;
}

// The state of one problem between outer iterations.
struct SolverState {
  double tolerance;
  int64_t max_steps;
  int64_t work_limit;  // the work_units() at which the device pauses to run the fallback
  int64_t step_count = 0;
  int64_t extra_work_units = 0;  // other work that the fallback would save, in SMO steps
  double squared_error = 0;      // sum_j (beta_j error_j)^2; see rounding.hpp
  bool is_stalled = false;       // true if the last outer iteration changed no variable
  double initial_gap = 0;
  double gap = 0;
  double rounding_allowance = 0;  // the amount by which rounding errors may hide a larger gap
  double target_gap = 0;          // the solver continues until the gap is below this
  Status status = Status::Running;
  // Counts only the steps of the slowest of the working sets that run in parallel.
  int64_t serial_step_count = 0;

  CUSVM_HOST_DEVICE int64_t work_units() const { return step_count + extra_work_units; }
  CUSVM_HOST_DEVICE int64_t remaining_steps() const {
    return minimum(max_steps - step_count, work_limit - work_units());
  }

  // Returns the change of `squared_error` when a coefficient changes from `old_beta` to `new_beta`.
  // `repeat_count` is the total number of times that the resulting gradient update will be added.
  CUSVM_HOST_DEVICE static double compute_error_change(double old_beta, double new_beta,
                                                       double kernel_error,
                                                       double repeat_count = 1) {
    // A kernel value has the same error each time, so that term depends only on the current beta.
    // The errors of the summations accumulate with every update.
    constexpr double kSummationErrorFactor = 0.15;
    const double scaled_delta = (new_beta - old_beta) * kernel_error;
    return scaled_delta * ((new_beta + old_beta) * kernel_error +
                           kSummationErrorFactor * repeat_count * repeat_count * scaled_delta);
  }

  // Applies the stopping criterion for kernel values of type T, and sets `status`. The status is
  // final only if `bounds` [2] covers all variables, including the shrunk ones.
  template <class T>
  CUSVM_HOST_DEVICE void check_convergence(const GradientBounds* bounds, double epsilon) {
    // The error estimate is conservative, so steps still make progress down to this fraction of it.
    constexpr double kMinErrorFraction = 0.25;
    // The gain of a step is the squared gap divided by a tiny curvature, and must be finite.
    constexpr double kMaxGap = kIsFloat32<T> ? 1e9 : 1e100;
    gap = maximum(bounds[0].gap(), bounds[1].gap());
    if (initial_gap == 0) initial_gap = gap;
    const double max_abs_rho =
        maximum(absolute(bounds[0].midpoint()), absolute(bounds[1].midpoint()));
    const double rounding_error =
        ::sqrt(maximum(squared_error, 0.0)) + 2 * kRoundoff<T> * (max_abs_rho + absolute(epsilon));
    // float32 subtracts its rounding error at both ends of the gap from the tolerance, and stops if
    // nothing remains. float64 has no higher precision to switch to, so it continues while the
    // steps exceed the rounding error, and Task::bound_gap() sets its allowance afterwards.
    rounding_allowance = kIsFloat32<T> ? kGapErrorFactor * rounding_error : 0;
    const double required_gap = tolerance - rounding_allowance;
    target_gap =
        maximum(required_gap, kIsFloat32<T> ? rounding_error : kMinErrorFraction * rounding_error);
    if (!(gap < kMaxGap)) {
      status = Status::Overflow;
    } else if (gap < required_gap) {
      status = Status::Converged;
    } else if (remaining_steps() <= 0) {
      status = Status::StepLimit;
    } else {
      status = gap < target_gap || is_stalled ? Status::Imprecise : Status::Running;
    }
  }

  // Returns true if the variables that were shrunk at `gap_when_shrunk` must be checked again.
  // Waiting for convergence would refine a solution that they may then invalidate.
  CUSVM_HOST_DEVICE bool should_unshrink(double gap_when_shrunk) const {
    return status != Status::Running || gap < kUnshrinkGapFraction * gap_when_shrunk;
  }

  // Returns the gap at which a subproblem stops. Solving a subset of the variables accurately is
  // wasted work, because updating the others changes its optimum.
  CUSVM_HOST_DEVICE double get_subproblem_tolerance(bool holds_all_active) const {
    // A subproblem with all active variables reduces its initial gap as far as T can resolve.
    constexpr double kFullSetGapFraction = 1e-3;
    constexpr double kPartialSetGapFraction = 0.15;
    // The last subproblem goes below the target. Otherwise rounding errors and the other variables
    // would require another outer iteration.
    constexpr double kFullSetTargetFraction = 0.8;
    constexpr double kPartialSetTargetFraction = 0.5;
    return holds_all_active
               ? maximum(kFullSetGapFraction * gap, kFullSetTargetFraction * target_gap)
               : maximum(kPartialSetGapFraction * gap, kPartialSetTargetFraction * target_gap);
  }

  CUSVM_HOST_DEVICE bool uses_momentum(int active_count) const {
    return step_count >= get_momentum_start_step(active_count);
  }

  // Returns the step limit for each of `set_count` working sets in one outer iteration. It ends an
  // ill-conditioned subproblem, so that the gradient is refreshed in float64.
  CUSVM_HOST_DEVICE int get_max_subproblem_steps(int set_size, int active_count,
                                                 bool holds_all_active, int set_count = 1) const {
    // A partial set gets fewer steps, because the variables outside it may have a higher gain.
    constexpr int kFullSetStepsPerVariable = 200;
    constexpr int kPartialSetStepsPerVariable = 10;
    const int64_t limit =
        (holds_all_active ? kFullSetStepsPerVariable : kPartialSetStepsPerVariable) * set_size;
    // With momentum, short iterations gain most: one step for each variable. A set of all the
    // active variables has few free ones, and gains from shorter iterations still.
    constexpr int kMaxFullSetMomentumSteps = 384;
    const int momentum_steps =
        holds_all_active ? minimum(set_size, kMaxFullSetMomentumSteps) : set_size;
    const int64_t until_momentum =
        maximum<int64_t>(get_momentum_start_step(active_count) - step_count, momentum_steps);
    return int(minimum(minimum(limit, until_momentum), remaining_steps() / set_count));
  }

  // Estimates the completed fraction of the work, assuming that the gap decreases geometrically.
  double fraction_done() const {
    if (!(gap > tolerance && initial_gap > tolerance)) return 1;
    return maximum(std::log(initial_gap / gap) / std::log(initial_gap / tolerance), 0.0);
  }
};

}  // namespace cusvm
