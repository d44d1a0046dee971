// Several disjoint working sets in one outer iteration. SMO solves each from the same gradient,
// which gives a direction d_p for each set p. The new point is beta + sum_p t_p d_p, where t solves
//
//   minimise  g't + t'Ht / 2   subject to  0 <= t <= 1,   with H_pq = d_p' K d_q.
//
// g_p is f'd_p plus the change of epsilon |beta|_1 over the whole of d_p. That term is convex, so
// the objective falls at least as far as this model. Each d_p satisfies the equality constraints,
// so every t is feasible.
#pragma once

#include "core/cost_model.hpp"
#include "core/host_device.hpp"

namespace cusvm {

inline constexpr int kMaxWorkingSetCount = 8;

struct StepLengthProblem {
  double hessian[kMaxWorkingSetCount][kMaxWorkingSetCount];
  double gradient[kMaxWorkingSetCount];  // g on entry to solve(), and g + Ht on return
  double length[kMaxWorkingSetCount];    // t

  // Coordinate descent from t = 0, so the objective cannot rise. Returns the efficiency: the
  // objective's decrease as a fraction of the sum of those that the sets would achieve alone.
  CUSVM_HOST_DEVICE double solve(int set_count) {
    constexpr int kMaxSweeps = 30;
    constexpr double kLengthTolerance = 3e-3;
    double separate_change = 0, combined_change = 0, max_delta = 1;
    for (int p = 0; p < set_count; ++p) {
      length[p] = 0;
      separate_change += gradient[p] + hessian[p][p] / 2;
    }
    for (int sweep = 0; sweep < kMaxSweeps && max_delta > kLengthTolerance; ++sweep) {
      max_delta = 0;
      for (int p = 0; p < set_count; ++p) {
        const double new_length = minimise_coordinate(p), delta = new_length - length[p];
        if (delta == 0) continue;
        combined_change += delta * (gradient[p] + delta * hessian[p][p] / 2);
        for (int q = 0; q < set_count; ++q) gradient[q] += delta * hessian[p][q];
        length[p] = new_length;
        max_delta = maximum(absolute(delta), max_delta);
      }
    }
    return separate_change < 0 ? minimum(combined_change / separate_change, 1.0) : 0;
  }

 private:
  CUSVM_HOST_DEVICE double minimise_coordinate(int p) const {
    const double curvature = hessian[p][p];
    if (curvature > 0) return minimum(maximum(length[p] - gradient[p] / curvature, 0.0), 1.0);
    // With an indefinite kernel the minimum is at an end of the interval.
    return gradient[p] + curvature * (0.5 - length[p]) < 0 ? 1 : 0;
  }
};

// The counted work of one outer iteration.
struct IterationWork {
  int set_count;
  int serial_step_count;  // the step count of the slowest set
  int total_step_count;
  double efficiency;          // see StepLengthProblem::solve
  double subproblem_seconds;  // modelled time of the kernel values within the sets
  double update_seconds;      // modelled time of the kernel values for the gradient update
};

// Chooses between one working set and several. Several sets are faster if the kernel is local and
// the SMO steps take longer than the kernel values. After an iteration in which they were slower,
// the policy backs off exponentially. The iterations with one set also update the violating pairs
// that span two sets, which guarantees convergence.
struct WorkingSetPolicy {
  int single_iterations_left = 1;
  int backoff = 1;

  CUSVM_HOST_DEVICE bool should_use_several_sets() const { return single_iterations_left == 0; }

  CUSVM_HOST_DEVICE void update(const IterationWork& work) {
    constexpr int kMaxBackoff = 32;
    constexpr CostModel kCosts;
    const double serial_seconds =
        kCosts.gpu_iteration_seconds + work.serial_step_count * kCosts.gpu_step_seconds;
    if (work.set_count == 1) {
      const bool is_latency_bound = serial_seconds > work.update_seconds;
      if (single_iterations_left > (is_latency_bound ? 0 : 1)) --single_iterations_left;
      return;
    }
    const double seconds =
        serial_seconds + kCosts.gpu_combine_seconds + work.subproblem_seconds + work.update_seconds;
    const double single_set_seconds =
        kCosts.gpu_iteration_seconds +
        work.efficiency * (work.total_step_count * kCosts.gpu_step_seconds + work.update_seconds);
    if (seconds < single_set_seconds) {
      backoff = maximum(backoff / 2, 1);
    } else {
      single_iterations_left = backoff;
      backoff = minimum(2 * backoff, kMaxBackoff);
    }
  }
};

}  // namespace cusvm
