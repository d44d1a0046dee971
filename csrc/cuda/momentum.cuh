// The extrapolation of core/momentum.hpp. blockIdx.y is the problem, and blockIdx.x is a Segment of
// its active variables. The first kernel computes sums over each segment. The second decides
// whether to extrapolate, and does so.
#pragma once

#include "cuda/device_batch.cuh"
#include "cuda/reduce.cuh"

namespace cusvm::cuda {

struct MomentumSums {
  double objective_change = 0;
  double error_change = 0;  // the change of SolverState::squared_error
  int correction_count = 0;
  struct Constraint {
    GradientBounds bounds;
    double excess = 0;
    double max_slack = 0;
    int absorbing_variable = INT32_MAX;  // the first variable with max_slack
  } constraints[2];

  // Every thread gets the block's totals.
  __device__ __forceinline__ void reduce(int constraint_count) {
    objective_change = block_reduce(objective_change, Sum{});
    error_change = block_reduce(error_change, Sum{});
    correction_count = block_reduce(correction_count, Sum{});
    unrolled<2>([&](int constraint) {
      if (constraint >= constraint_count) return;
      Constraint& c = constraints[constraint];
      const double thread_slack = c.max_slack;
      c.bounds = {block_reduce(c.bounds.min_up, Min{}), block_reduce(c.bounds.max_low, Max{})};
      c.excess = block_reduce(c.excess, Sum{});
      c.max_slack = block_reduce(thread_slack, Max{});
      c.absorbing_variable =
          block_reduce(thread_slack == c.max_slack ? c.absorbing_variable : INT32_MAX, Min{});
    });
  }
};

__device__ inline bool should_take_momentum_step(const ProblemState& state) {
  return state.momentum.is_enabled && !state.is_finished &&
         state.solver.uses_momentum(state.active.count);
}

// `segment_sums` is [problem][segment].
template <class T>
__global__ void __launch_bounds__(kThreads)
    measure_extrapolation(DeviceBatch<T> batch, MomentumSums* segment_sums) {
  ProblemState& state = batch.states[blockIdx.y];
  if (blockIdx.x + threadIdx.x == 0) state.update.list_count = 0;  // the last update is applied
  const VariableList active = state.active;
  const Segment segment(active.count);
  if (!should_take_momentum_step(state) || state.momentum.age < 0 || segment.is_empty()) return;
  const VariableArrays<T> v = batch.get_variables(state);
  const double factor = get_momentum_factor(state.momentum.age + 1);
  MomentumSums sums;
  for (int k = segment.begin + threadIdx.x; k < segment.end; k += kThreads) {
    const int i = active[k];
    const double beta = v.beta[i], previous_beta = v.previous_beta[i];
    const Extrapolation result =
        extrapolate_variable(beta, previous_beta, v.lower[i], v.upper[i], factor);
    sums.objective_change +=
        compute_objective_change(previous_beta, v.previous_f[i], beta, v.f[i], batch.epsilon);
    sums.error_change +=
        SolverState::compute_error_change(beta, result.beta, batch.kernel_errors[v.row[i]], 0);
    sums.correction_count += result.correction != 0;
    const double up = v.get_up_gradient(i, batch.epsilon),
                 low = v.get_low_gradient(i, batch.epsilon);
    // This uses selects instead of a branch, or the compiler would put `constraints` in local
    // memory.
    unrolled<2>([&](int constraint) {
      const bool is_member = constraint == (i >= state.second_constraint_start);
      MomentumSums::Constraint& c = sums.constraints[constraint];
      c.bounds.include(is_member ? up : kBlockedOffset<double>,
                       is_member ? low : -kBlockedOffset<double>);
      c.excess += is_member ? result.beta - beta : 0;
      const bool has_max_slack = is_member && result.slack > c.max_slack;
      c.max_slack = has_max_slack ? result.slack : c.max_slack;
      c.absorbing_variable = has_max_slack ? i : c.absorbing_variable;
    });
  }
  sums.reduce(batch.constraint_count);
  if (threadIdx.x == 0) segment_sums[blockIdx.y * gridDim.x + blockIdx.x] = sums;
}

// Saves the current point, extrapolates unless the objective has risen or the gap calls for
// stopping or unshrinking, and requests the gradient's correction for the variables that were
// clipped.
template <class T>
__global__ void __launch_bounds__(kThreads)
    apply_extrapolation(DeviceBatch<T> batch, const MomentumSums* segment_sums) {
  ProblemState& state = batch.states[blockIdx.y];
  const VariableList active = state.active;
  const Segment segment(active.count);
  if (!should_take_momentum_step(state) || segment.is_empty()) return;
  const VariableArrays<T> v = batch.get_variables(state);
  const int age = state.momentum.age;
  MomentumSums sums;
  if (age >= 0 && int(threadIdx.x) < Segment::get_count(active.count)) {
    sums = segment_sums[blockIdx.y * gridDim.x + threadIdx.x];
  }
  int length = block_reduce(threadIdx.x < blockIdx.x ? sums.correction_count : 0, Sum{});
  sums.reduce(batch.constraint_count);
  const auto& constraints = sums.constraints;
  const double gap = maximum(constraints[0].bounds.gap(), constraints[1].bounds.gap());
  const double min_gap =
      maximum(state.solver.target_gap, kUnshrinkGapFraction * state.gap_when_shrunk);
  const bool should_extrapolate =
      sums.objective_change < 0 && gap >= min_gap &&
      can_absorb_excess(constraints[0].excess, constraints[0].max_slack) &&
      can_absorb_excess(constraints[1].excess, constraints[1].max_slack);
  const double factor = get_momentum_factor(age + 1);
  for (int first = segment.begin; first < segment.end; first += kThreads) {
    const int k = first + threadIdx.x, i = k < segment.end ? active[k] : kInvalidIndex;
    double correction = 0;
    if (i != kInvalidIndex) {
      const double beta = v.beta[i], f = v.f[i];
      if (should_extrapolate) {
        const Extrapolation result =
            extrapolate_variable(beta, v.previous_beta[i], v.lower[i], v.upper[i], factor);
        const double excess = i == constraints[0].absorbing_variable   ? constraints[0].excess
                              : i == constraints[1].absorbing_variable ? constraints[1].excess
                                                                       : 0;
        correction = result.correction;
        v.beta[i] = result.beta - excess;
        v.f[i] = f + factor * (f - v.previous_f[i]);
      }
      v.previous_beta[i] = beta;
      v.previous_f[i] = f;
    }
    const int index = append_item(correction != 0, length);
    if (correction == 0) continue;
    v.delta_row[index] = v.row[i];
    v.delta_beta[index] = T(correction);
  }
  if (blockIdx.x + threadIdx.x > 0) return;
  state.momentum.next_age = should_extrapolate ? age + 1 : 0;
  if (!should_extrapolate) return;
  state.momentum.gap_before = gap;
  int delta_count = sums.correction_count;
  unrolled<2>([&](int constraint) {
    if (constraints[constraint].excess == 0) return;
    v.delta_row[delta_count] = v.row[constraints[constraint].absorbing_variable];
    v.delta_beta[delta_count++] = T(-constraints[constraint].excess);
  });
  state.solver.squared_error += sums.error_change;
  state.request_update(delta_count, active);
}

}  // namespace cusvm::cuda
