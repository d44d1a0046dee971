// Second-order SMO on each problem's working set, with two barriers per step. core/smo_step.hpp has
// the formulas. Steps are serial, so this code minimises the latency of one step.
#pragma once

#include "cuda/parallel_working_sets.cuh"

namespace cusvm::cuda {

// Fewer warps make cheaper barriers, so each thread holds several variables in its registers.
inline constexpr int kValuesPerThread = 4;
inline constexpr int kMaxSmoThreads = kMaxWorkingSetSize / kValuesPerThread;
// Keeps a launch to some tens of milliseconds, for Ctrl-C and for a display's watchdog.
inline constexpr int kMaxStepsPerLaunch = 1 << 15;

inline int get_smo_thread_count(int capacity) {
  return round_up(capacity / kValuesPerThread, kWarp);
}

template <class T>
using ThreadValues = Pack<T, kValuesPerThread>;

// A key is an integer with the same order as the leading 32 bits of a value. With a variable's
// index in its low bits, one reduction finds both the best value and its variable.
__device__ inline int get_leading_bits(float x) { return __float_as_int(x); }
__device__ inline int get_leading_bits(double x) { return __double2hiint(x); }
__device__ inline int pack_index(int key, int index) { return (key & -kMaxWorkingSetSize) | index; }
__device__ inline int unpack_index(int key) { return key & (kMaxWorkingSetSize - 1); }

template <class T>
__device__ T decode_key(int key) {
  if constexpr (kIsFloat32<T>) {
    return __int_as_float(to_ordered_bits(key));
  } else {
    return __hiloint2double(to_ordered_bits(key), 0);
  }
}

template <class T>
__device__ T select_value(const ThreadValues<T>& values, int index) {
  const T* x = values.value;
  return index & 2 ? (index & 1 ? x[3] : x[2]) : (index & 1 ? x[1] : x[0]);
}

// Each warp stores its best variable before a barrier. After it, each lane reads one warp's key.
template <class T>
struct WarpResults {
  struct alignas(2 * sizeof(int)) Keys {
    int best, max_low;
  } keys[kMaxSmoThreads / kWarp];
  struct alignas(2 * sizeof(T)) Details {
    T gradient, curvature;
  } details[kMaxSmoThreads / kWarp];

  __device__ Details get_details(int index) const {
    return details[index / (kValuesPerThread * kWarp)];
  }
};

template <class T, int kConstraintCount>
struct SmoMemory {
  double beta[kMaxWorkingSetSize], lower[kMaxWorkingSetSize], upper[kMaxWorkingSetSize];
  T diagonal[kMaxWorkingSetSize];
  WarpResults<T> up_results[kConstraintCount], low_results;
};

// One thread's part of a working set: kValuesPerThread variables starting at `first`. Variables at
// indices >= `size` are blocked in both directions.
template <class T, int kConstraintCount>
struct Subproblem {
  SmoMemory<T, kConstraintCount>& memory;
  const T* kernel;  // at the thread's first column
  int stride, size;
  double epsilon;
  const int first = kValuesPerThread * threadIdx.x;
  const int slot = minimum(lane_index(), warp_count() - 1);
  ThreadValues<T> f{}, up_offset{}, low_offset{}, diagonal{};
  int second_constraint_mask = 0;  // bit h is set if variable h belongs to the second constraint
  // The last step. Its coefficients are stored after the next barrier, when no thread reads them.
  int i = 0, j = 0;
  Step last_step{};

  __device__ int get_constraint(int h) const {
    return kConstraintCount == 1 ? 0 : second_constraint_mask >> h & 1;
  }

  __device__ ThreadValues<T> load_row(int index) const {
    return first < size ? *reinterpret_cast<const ThreadValues<T>*>(kernel + index * stride)
                        : ThreadValues<T>{};
  }

  __device__ void store_warp_bounds(int constraint) {
    ThreadValues<T> up_gradient;
    int best = INT32_MAX;
    T max_low = -kBlockedOffset<T>;
    unrolled<kValuesPerThread>([&](int h) {
      const bool is_member = get_constraint(h) == constraint;
      up_gradient.value[h] = is_member ? f.value[h] + up_offset.value[h] : kBlockedOffset<T>;
      best = minimum(
          best, pack_index(to_ordered_bits(get_leading_bits(up_gradient.value[h])), first + h));
      if (is_member) max_low = ::fmax(f.value[h] + low_offset.value[h], max_low);
    });
    const T gradient = select_value(up_gradient, best);
    const int max_low_key = warp_reduce(to_ordered_bits(get_leading_bits(max_low)), Max{});
    if (warp_reduce(best, Min{}) != best) return;
    memory.up_results[constraint].keys[warp_index()] = {best, max_low_key};
    memory.up_results[constraint].details[warp_index()].gradient = gradient;
  }

  // Takes one SMO step. It is branch-free, so it computes a step even after convergence. In that
  // case it returns false, and the coefficients in shared memory do not change.
  __device__ bool try_step(T tolerance, bool can_step) {
    unrolled<kConstraintCount>([&](int constraint) { store_warp_bounds(constraint); });
    __syncthreads();
    if (threadIdx.x == 0 && i != j) {
      memory.beta[i] = last_step.beta_i;
      memory.beta[j] = last_step.beta_j;
    }
    int constraint = 0;
    T gradient = 0, gap = 0, shift = 0;
    ThreadValues<T> k_i;
    unrolled<kConstraintCount>([&](int c) {
      const auto keys = memory.up_results[c].keys[slot];
      const int up_index = unpack_index(warp_reduce(keys.best, Min{}));
      // This load overlaps with the computation of the gap.
      const ThreadValues<T> values = load_row(minimum(up_index, size - 1));
      const T up_gradient = memory.up_results[c].get_details(up_index).gradient;
      const T max_low = decode_key<T>(warp_reduce(keys.max_low, Max{}));
      const T constraint_gap = max_low - up_gradient;
      if (c == 0 || constraint_gap > gap) {
        constraint = c;
        i = up_index;
        gradient = up_gradient;
        gap = constraint_gap;
        shift = get_gradient_shift(up_gradient, max_low);
        k_i = values;
      }
    });

    const T k_ii = memory.diagonal[i];
    ThreadValues<T> violation, curvatures;
    int best = INT32_MIN;
    unrolled<kValuesPerThread>([&](int h) {
      violation.value[h] =
          get_constraint(h) == constraint ? f.value[h] + low_offset.value[h] - gradient : 0;
      curvatures.value[h] = compute_curvature(k_ii, diagonal.value[h], k_i.value[h]);
      const T pair_gain = compute_gain(violation.value[h], fast_reciprocal(curvatures.value[h]));
      best = maximum(best, pack_index(get_leading_bits(pair_gain), first + h));
    });
    const typename WarpResults<T>::Details thread_details{select_value(violation, best),
                                                          select_value(curvatures, best)};
    if (warp_reduce(best, Max{}) == best) {
      memory.low_results.keys[warp_index()].best = best;
      memory.low_results.details[warp_index()] = thread_details;
    }
    __syncthreads();
    j = unpack_index(warp_reduce(memory.low_results.keys[slot].best, Max{}));
    // This load overlaps with the computation of the step.
    const ThreadValues<T> k_j = load_row(minimum(j, size - 1));
    const auto low = memory.low_results.get_details(j);
    last_step = take_step(compute_unbounded_length(low.gradient, low.curvature), memory.beta[i],
                          memory.upper[i], memory.beta[j], memory.lower[j]);
    const T up_offset_i = get_up_offset<T>(last_step.beta_i, memory.upper[i], epsilon);
    const T low_offset_i = get_low_offset<T>(last_step.beta_i, memory.lower[i], epsilon);
    const T up_offset_j = get_up_offset<T>(last_step.beta_j, memory.upper[j], epsilon);
    const T low_offset_j = get_low_offset<T>(last_step.beta_j, memory.lower[j], epsilon);
    unrolled<kValuesPerThread>([&](int h) {
      const int k = first + h;
      up_offset.value[h] = k == i ? up_offset_i : k == j ? up_offset_j : up_offset.value[h];
      low_offset.value[h] = k == i ? low_offset_i : k == j ? low_offset_j : low_offset.value[h];
      // The shift keeps the values near zero, where T and the keys are precise.
      f.value[h] += T(last_step.length) * (k_i.value[h] - k_j.value[h]) -
                    (get_constraint(h) == constraint ? shift : 0);
    });
    return can_step & (gap >= tolerance) & (low.gradient > 0);
  }

  // An approximate length is still a good step, and a division would delay all subsequent steps.
  __device__ static double compute_unbounded_length(T violation, T curvature) {
    return kIsFloat32<T> ? violation * fast_reciprocal(curvature) : violation / curvature;
  }
};

// blockIdx.x is the problem, and blockIdx.y is one of its working sets. The kernel updates beta and
// lists the deltas.
template <class T, int kConstraintCount>
__global__ void __launch_bounds__(kMaxSmoThreads) solve_subproblem(DeviceBatch<T> batch) {
  ProblemState& state = batch.states[blockIdx.x];
  const int set = blockIdx.y, set_count = state.set_count;
  if (state.selected_count == 0 || set >= set_count) return;
  const VariableArrays<T> v = batch.get_variables(state);
  const int* working_set = batch.get_working_set(blockIdx.x, set);
  const T* kernel = batch.get_subproblem_matrix(blockIdx.x, set);
  auto& memory = get_shared_memory<SmoMemory<T, kConstraintCount>>();
  Subproblem<T, kConstraintCount> subproblem{memory, kernel + kValuesPerThread * threadIdx.x,
                                             batch.set_capacity, state.get_set_size(set),
                                             batch.epsilon};
  unrolled<kValuesPerThread>([&](int h) {
    const int k = subproblem.first + h;
    double beta = 0, lower = 0, upper = 0;
    if (k < subproblem.size) {
      const int i = working_set[k], constraint = i >= state.second_constraint_start;
      subproblem.f.value[h] = T(v.f[i] - state.bounds[constraint].shift());
      subproblem.diagonal.value[h] = kernel[k * batch.set_capacity + k];
      subproblem.second_constraint_mask |= constraint << h;
      beta = v.beta[i], lower = v.lower[i], upper = v.upper[i];
    }
    subproblem.up_offset.value[h] = get_up_offset<T>(beta, upper, batch.epsilon);
    subproblem.low_offset.value[h] = get_low_offset<T>(beta, lower, batch.epsilon);
    memory.beta[k] = beta, memory.lower[k] = lower, memory.upper[k] = upper;
    memory.diagonal[k] = subproblem.diagonal.value[h];
  });

  const SolverState& solver = state.solver;
  const bool holds_all_active = state.holds_all_active;
  const T tolerance = T(solver.get_subproblem_tolerance(holds_all_active));
  const int max_steps = minimum(solver.get_max_subproblem_steps(subproblem.size, state.active.count,
                                                                holds_all_active, set_count),
                                kMaxStepsPerLaunch);
  const double repeat_count = solver.uses_momentum(state.active.count) ? kMomentumRepeatCount : 1;
  SubproblemResult result{};
  while (subproblem.try_step(tolerance, result.step_count < max_steps)) ++result.step_count;

  const int begin = state.get_set_begin(set);
  int end = begin;
  for (int k = subproblem.first; k < subproblem.first + kValuesPerThread; ++k) {
    const int i = working_set[k < subproblem.size ? k : 0];
    const double beta = memory.beta[k], initial_beta = k < subproblem.size ? v.beta[i] : beta;
    const int index = append_item(beta != initial_beta, end);
    if (k < subproblem.size && set_count > 1) {
      batch.initial_beta[batch.get_selection_offset(blockIdx.x) + begin + k] = initial_beta;
    }
    if (beta == initial_beta) continue;
    v.beta[i] = beta;
    v.delta_row[index] = holds_all_active ? k : v.row[i];
    v.delta_beta[index] = T(beta - initial_beta);
    // The deltas of each constraint sum to zero, so subtracting the shift only avoids
    // cancellation.
    result.linear_change +=
        (beta - initial_beta) *
            (v.f[i] - state.bounds[i >= state.second_constraint_start].shift()) +
        batch.epsilon * (absolute(beta) - absolute(initial_beta));
    result.error_change += SolverState::compute_error_change(
        initial_beta, beta, batch.kernel_errors[v.row[i]], repeat_count);
  }
  result.linear_change = block_reduce(result.linear_change, Sum{});
  result.error_change = block_reduce(result.error_change, Sum{});
  if (threadIdx.x > 0) return;
  state.results[set] = result;
  state.update.lists[set] = {begin, end - begin};
  if (set_count == 1) {
    record_iteration(batch, state, 1);
    state.request_update(end, state.active);
    state.update.reads_subproblem = holds_all_active;
  } else if (set == 0) {
    state.update.targets = state.active;
    state.update.list_count = set_count;
    state.update.reads_subproblem = false;
  }
}

}  // namespace cusvm::cuda
