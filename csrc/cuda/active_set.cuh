// Shrinking and unshrinking. Both select a subset of a problem's active variables and preserve its
// order. blockIdx.y is the problem, and blockIdx.x is a Segment of its active variables.
#pragma once

#include "cuda/device_batch.cuh"
#include "cuda/reduce.cuh"

namespace cusvm::cuda {

// A problem's active list is the top of its stack. The arrays with one entry per variable have the
// same layout as those of VariableArrays.
struct ShrinkArrays {
  ShrinkLevel* levels;  // [problem][kMaxShrinkLevels]
  int* stack;           // [problem, variable][kShrinkStackFactor]: the kept variables of each level
  double* stack_beta;   // their beta when the level was created
  // [problem, variable]: a level's shrunk variables are at [kept count, active count).
  int* shrunk;
  int* segment_counts;  // [problem][segment]

  static constexpr size_t kBytesPerVariable =
      kShrinkStackFactor * (sizeof(int) + sizeof(double)) + sizeof(int);
};

template <class T>
struct ShrinkPass {
  ProblemState& state;
  const VariableArrays<T> v;
  const double epsilon;
  const ShrinkRequest request = state.shrink_request;
  const Segment segment{request.active.count};  // empty if there is no request
  int* const kept;
  double* const kept_beta;

  __device__ ShrinkPass(const DeviceBatch<T>& batch, const ShrinkArrays& arrays)
      : state(batch.states[blockIdx.y]),
        v(batch.get_variables(state)),
        epsilon(batch.epsilon),
        kept(arrays.stack + state.offset * kShrinkStackFactor + request.stack_begin),
        kept_beta(arrays.stack_beta + (kept - arrays.stack)) {}

  __device__ bool is_shrinking() const { return request.action == ShrinkRequest::Action::Shrink; }

  // Shrinking selects the variables that stay active. Unshrinking selects those that have changed
  // since the level was created, because the gradient of the shrunk variables lacks only that net
  // change.
  __device__ bool should_select(int index) const {
    const int i = request.active[index];
    if (!is_shrinking()) return v.beta[i] != kept_beta[index];
    const GradientBounds& bounds = state.bounds[i >= state.second_constraint_start];
    return !bounds.is_shrinkable(v.get_up_gradient(i, epsilon), v.get_low_gradient(i, epsilon)) ||
           v.selected_in[i] == state.iteration;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    count_selected(DeviceBatch<T> batch, ShrinkArrays arrays) {
  const ShrinkPass<T> pass(batch, arrays);
  if (pass.segment.is_empty()) return;
  int count = 0;
  for (int k = pass.segment.begin + threadIdx.x; k < pass.segment.end; k += kThreads) {
    count += pass.should_select(k);
  }
  count = block_reduce(count, Sum{});
  if (threadIdx.x == 0) arrays.segment_counts[blockIdx.y * gridDim.x + blockIdx.x] = count;
}

// Shrinking pushes a level if it removes enough variables. Unshrinking pops a level, and requests
// the gradient update for its variables.
template <class T>
__global__ void __launch_bounds__(kThreads)
    partition_active(DeviceBatch<T> batch, ShrinkArrays arrays) {
  const ShrinkPass<T> pass(batch, arrays);
  if (pass.segment.is_empty()) return;
  ProblemState& state = pass.state;
  const VariableArrays<T>& v = pass.v;
  const VariableList active = pass.request.active;
  const int count = int(threadIdx.x) < Segment::get_count(active.count)
                        ? arrays.segment_counts[blockIdx.y * gridDim.x + threadIdx.x]
                        : 0;
  const int selected_count = block_reduce(count, Sum{});
  if (pass.is_shrinking() && !is_worth_shrinking(selected_count, active.count)) return;
  int* const shrunk = arrays.shrunk + state.offset;
  int length = block_reduce(threadIdx.x < blockIdx.x ? count : 0, Sum{});
  for (int first = pass.segment.begin; first < pass.segment.end; first += kThreads) {
    const int k = first + threadIdx.x;
    const bool is_selected = k < pass.segment.end && pass.should_select(k);
    const int index = append_item(is_selected, length);
    if (k >= pass.segment.end) continue;
    const int i = active[k];
    if (is_selected && pass.is_shrinking()) {
      pass.kept[index] = i;
      pass.kept_beta[index] = v.beta[i];
    } else if (pass.is_shrinking()) {
      shrunk[selected_count + k - index] = i;
    } else if (is_selected) {
      v.delta_row[index] = v.row[i];
      v.delta_beta[index] = T(v.beta[i] - pass.kept_beta[k]);
    }
  }
  if (blockIdx.x + threadIdx.x > 0) return;
  ShrinkLevel& level = arrays.levels[int64_t(blockIdx.y) * kMaxShrinkLevels + pass.request.level];
  if (pass.is_shrinking()) {
    level = {active, pass.request.stack_begin, state.gap_when_shrunk};
    state.gap_when_shrunk = state.solver.gap;
    state.active = {pass.kept, selected_count};
  } else {
    state.request_update(selected_count,
                         {shrunk + active.count, level.active.count - active.count});
    state.active = level.active;
    state.gap_when_shrunk = level.outer_gap;
    state.solver.is_stalled = false;
  }
  state.shrink_level_count = pass.request.level + pass.is_shrinking();
  state.momentum.age = state.momentum.next_age = -1;
}

}  // namespace cusvm::cuda
