// The start of an outer iteration: the convergence check and the selection of the working sets. As
// on the CPU, nothing is sorted. The variables are assigned to interleaved buckets, and the
// smallest of the buckets' minima are selected.
#pragma once

#include "cuda/device_batch.cuh"
#include "cuda/reduce.cuh"

namespace cusvm::cuda {

// Ties go to the first variable, so the result does not depend on the order of the updates.
__device__ inline void update_argmin(ValueIndexPair& minimum, ValueIndexPair other) {
  if (other.value < minimum.value ||
      (other.value == minimum.value && other.variable < minimum.variable)) {
    minimum = other;
  }
}

// A problem has as many buckets as its requested working sets have entries. blockIdx.y is the
// problem, blockIdx.z the constraint, and blockIdx.x a range of buckets, one per lane. The warps
// share a bucket's variables.
template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads) reduce_buckets(DeviceBatch<T> batch) {
  const ProblemState& state = batch.states[blockIdx.y];
  const int bucket = blockIdx.x * kWarp + lane_index();
  const int bucket_count = state.get_requested_set_count() * state.set_capacity;
  if (state.is_finished || bucket >= bucket_count) return;
  const VariableArrays<T> v = batch.get_variables(state);
  const VariableList active = state.active;
  const int second_constraint_start = state.second_constraint_start,
            stride = warp_count() * bucket_count;
  BucketMinima minima{{kBlockedOffset<double>, kInvalidIndex},
                      {kBlockedOffset<double>, kInvalidIndex}};
#pragma unroll 4
  for (int k = bucket + warp_index() * bucket_count; k < active.count; k += stride) {
    const int i = active[k];
    const double up = v.get_up_gradient(i, batch.epsilon);
    const double low = v.get_low_gradient(i, batch.epsilon);
    if ((i >= second_constraint_start) != (blockIdx.z == 1)) continue;
    update_argmin(minima.up, {up, i});
    update_argmin(minima.low, {-low, i});
  }
  struct TempStorage {
    BucketMinima minima[kMaxBlockThreads];
  };
  TempStorage& storage = get_shared_memory<TempStorage>();
  storage.minima[threadIdx.x] = minima;
  __syncthreads();
  if (warp_index() > 0) return;
  for (int t = threadIdx.x + kWarp; t < int(blockDim.x); t += kWarp) {
    update_argmin(minima.up, storage.minima[t].up);
    update_argmin(minima.low, storage.minima[t].low);
  }
  batch.get_bucket_minima(blockIdx.y, blockIdx.z)[bucket] = minima;
}

// Thread t handles the entries t + j * set_capacity of a list with up to kMaxSets sets.
template <class T, int kMaxSets>
struct WorkingSetSelector {
  using Variables = ThreadKeys<kMaxSets>;

  const DeviceBatch<T>& batch;
  const VariableArrays<T> v;
  const int iteration, set_capacity, set_count;
  int size = 0;

  __device__ int capacity() const { return set_count * set_capacity; }

  // Calls callback(j, index) for the thread's entries of a list of length `count`.
  template <class Callback>
  __device__ __forceinline__ void for_each_entry(int count, Callback callback) const {
    unrolled<kMaxSets>([&](int j) {
      const int index = threadIdx.x + j * set_capacity;
      if (int(threadIdx.x) < set_capacity && index < count) callback(j, index);
    });
  }

  // Appends the masked variables that are not selected yet, as far as the capacity allows.
  __device__ __forceinline__ void append(const Variables& variables, unsigned mask) {
    unrolled<kMaxSets>([&](int j) {
      if (mask >> j & 1 && v.selected_in[variables.value[j]] == iteration) mask ^= 1u << j;
    });
    int index = append_items(__popc(mask), size);
    unrolled<kMaxSets>([&](int j) {
      if (!(mask >> j & 1) || index >= capacity()) return;
      batch.selected[batch.get_selection_offset(blockIdx.x) + index++] = variables.value[j];
      v.selected_in[variables.value[j]] = iteration;
    });
    size = minimum(size, capacity());
  }

  __device__ __forceinline__ GradientBounds reduce_bounds(int constraint) const {
    const BucketMinima* minima = batch.get_bucket_minima(blockIdx.x, constraint);
    GradientBounds bounds;
    for_each_entry(capacity(), [&](int, int bucket) {
      bounds.include(minima[bucket].up.value, -minima[bucket].low.value);
    });
    return {block_reduce(bounds.min_up, Min{}), block_reduce(bounds.max_low, Max{})};
  }

  // Appends the `count` best minima of one direction, among those within two gaps of the best.
  __device__ __forceinline__ void append_violators(int constraint, bool is_up,
                                                   GradientBounds bounds, int count) {
    constexpr int kKeyBits = 12;
    const BucketMinima* minima = batch.get_bucket_minima(blockIdx.x, constraint);
    const double best = is_up ? bounds.min_up : -bounds.max_low, scale = 0.5 / bounds.gap();
    ThreadKeys<kMaxSets> keys{};
    unsigned mask = 0;
    for_each_entry(capacity(), [&](int j, int bucket) {
      const double relative_distance =
          ((is_up ? minima[bucket].up : minima[bucket].low).value - best) * scale;
      if (!(relative_distance < 1)) return;
      keys.value[j] = int(relative_distance * (1 << kKeyBits));
      mask |= 1u << j;
    });
    mask = select_top_k<kKeyBits>(keys, mask, count);
    Variables variables{};
    for_each_entry(capacity(), [&](int j, int bucket) {
      variables.value[j] = (is_up ? minima[bucket].up : minima[bucket].low).variable;
    });
    append(variables, mask);
  }
};

// Checks convergence, and decides whether to shrink or unshrink. Returns true if the iteration
// solves subproblems.
template <class T>
__device__ bool plan_iteration(const DeviceBatch<T>& batch, ProblemState& state,
                               const ShrinkLevel* levels) {
  using enum ShrinkRequest::Action;
  state.solver.check_convergence<T>(state.bounds, batch.epsilon);
  const int level_count = state.shrink_level_count;
  const ShrinkLevel last_level = level_count > 0 ? levels[level_count - 1] : ShrinkLevel{};
  const bool should_unshrink =
      level_count > 0 && state.solver.should_unshrink(state.gap_when_shrunk);
  const bool should_solve = !should_unshrink && state.solver.status == Status::Running;
  const bool holds_all_active = should_solve && state.active.count <= state.set_capacity;
  // Extrapolation widens the gap for a moment, which must not loosen the subproblems' target.
  if (should_solve) state.solver.gap = minimum(state.solver.gap, state.momentum.gap_before);
  state.momentum.gap_before = kBlockedOffset<double>;
  ++state.iteration;
  state.shrink_request = {};
  if (should_unshrink) {
    state.shrink_request = {Unshrink, state.active, level_count - 1, last_level.stack_begin};
  } else if (should_solve && levels && !holds_all_active && level_count < kMaxShrinkLevels &&
             state.iteration % kShrinkInterval == 0) {
    const int64_t stack_end = level_count > 0 ? last_level.stack_begin + state.active.count : 0;
    state.shrink_request = {Shrink, state.active, level_count, stack_end};
  }
  state.has_current_matrix = holds_all_active && state.holds_all_active;
  state.holds_all_active = holds_all_active;
  state.momentum.age = state.momentum.next_age;
  state.selected_count = state.update.list_count = 0;
  state.set_count = 1;
  state.is_finished = !should_unshrink && !should_solve;
  return should_solve;
}

// One block of DeviceBatch::set_capacity threads for each problem. `levels` is
// [problem][kMaxShrinkLevels], or null without shrinking.
template <class T, int kMaxSets>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    select_working_set(DeviceBatch<T> batch, const ShrinkLevel* levels) {
  ProblemState& state = batch.states[blockIdx.x];
  if (state.is_finished) return;
  // The state is read before the first barrier, and written after it.
  WorkingSetSelector<T, kMaxSets> selector{batch, batch.get_variables(state), state.iteration + 1,
                                           state.set_capacity, state.get_requested_set_count()};
  const VariableArrays<T>& v = selector.v;
  // The variables of the last iteration that are still free, or else all the active ones.
  ThreadKeys<kMaxSets> candidates{};
  unsigned mask = 0;
  selector.for_each_entry(state.selected_count, [&](int j, int index) {
    const int i = batch.selected[batch.get_selection_offset(blockIdx.x) + index];
    candidates.value[j] = i;
    mask |= unsigned(is_free(v.beta[i], v.lower[i], v.upper[i])) << j;
  });
  for (int constraint = 0; constraint < batch.constraint_count; ++constraint) {
    const GradientBounds bounds = selector.reduce_bounds(constraint);
    if (threadIdx.x == 0) state.bounds[constraint] = bounds;
  }
  if (levels) levels += int64_t(blockIdx.x) * kMaxShrinkLevels;
  if (__syncthreads_count(threadIdx.x == 0 && plan_iteration(batch, state, levels)) == 0) return;

  if (state.active.count <= selector.capacity()) {
    // Selected variables stay active, so those that are about to be shrunk are left out.
    const bool is_shrinking = state.shrink_request.action == ShrinkRequest::Action::Shrink;
    mask = 0;
    selector.for_each_entry(state.active.count, [&](int j, int index) {
      const int i = candidates.value[j] = state.active[index];
      const bool is_shrinkable = state.bounds[i >= state.second_constraint_start].is_shrinkable(
          v.get_up_gradient(i, batch.epsilon), v.get_low_gradient(i, batch.epsilon));
      mask |= unsigned(!(is_shrinking && is_shrinkable)) << j;
    });
  } else {
    const int kept_count = minimum(block_reduce<int>(__popc(mask), Sum{}), selector.capacity() / 2);
    const int count = (selector.capacity() - kept_count) / (2 * batch.constraint_count);
    for (int list = 0; list < 2 * batch.constraint_count; ++list) {
      const GradientBounds bounds = state.bounds[list / 2];
      if (bounds.gap() > 0) selector.append_violators(list / 2, list % 2 == 0, bounds, count);
    }
    __syncthreads();  // another thread may just have selected one of this thread's candidates
  }
  selector.append(candidates, mask);
  if (threadIdx.x == 0) {
    state.selected_count = selector.size;
    state.set_count = count_working_sets(selector.size, state.set_capacity, selector.set_count);
  }
}

}  // namespace cusvm::cuda
