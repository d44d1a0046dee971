// The device-side representation of the problems that are solved together. solver.cu has the
// sequence of launches in an outer iteration.
#pragma once

#include "core/parallel_working_sets.hpp"
#include "core/stopping.hpp"
#include "cuda/tile.cuh"

namespace cusvm::cuda {

inline constexpr int kMaxWorkingSetSize = 1024;
inline constexpr int kInvalidIndex = -1;
// Kernels that scan a problem's active variables divide them into segments, one for each block.
inline constexpr int kMaxSegmentCount = kThreads;
// Each level removes at least 1 / kShrinkDivisor of the active variables, so few remain after this
// many levels.
inline constexpr int kMaxShrinkLevels = 32;
// The lists of kept variables shrink geometrically. Together they are at most this many times as
// long as the problem.
inline constexpr int kShrinkStackFactor = kShrinkDivisor - 1;
// The momentum step appends one entry for each constraint to a list that may hold every variable.
inline constexpr int kExtraDeltaCount = 2;

// A list of a problem's variables. A null pointer stands for 0, 1, 2, ...
struct VariableList {
  const int* variables;
  int count;

  __device__ int operator[](int index) const { return variables ? variables[index] : index; }
};

// A range of VariableArrays::delta_row and delta_beta.
struct DeltaList {
  int begin, count;
};

// The pending update f[targets] += K(targets, rows) delta_beta. Each list has a separate product,
// so that lists run in parallel and the product of a working set can be scaled.
struct GradientUpdate {
  VariableList targets = {};
  int list_count = 0;  // 0 if nothing is pending
  DeltaList lists[kMaxWorkingSetCount] = {};
  // True if the kernel values come from the subproblem's matrix. delta_row then indexes its rows.
  bool reads_subproblem = false;
};

// A request from select_working_set to the kernels in active_set.cuh, which only read it.
struct ShrinkRequest {
  enum class Action { None, Shrink, Unshrink } action = Action::None;
  VariableList active = {};  // before the action
  int level = 0;             // the index of the level to create or remove
  int64_t stack_begin = 0;   // the stack offset of that level's kept variables
};

struct ShrinkLevel {
  VariableList active;  // before shrinking
  int64_t stack_begin;
  double outer_gap;  // ProblemState::gap_when_shrunk before shrinking
};

struct SubproblemResult {
  int step_count;
  double linear_change;  // g in core/parallel_working_sets.hpp
  double error_change;   // the change of SolverState::squared_error
  double length;         // t
};

struct MomentumState {
  bool is_enabled = false;  // set by the host, which launches the kernels only then
  int age = -1;             // -1 if VariableArrays::previous_beta is not valid
  int next_age = -1;        // takes effect in the next kernel, as other blocks still read `age`
  // The gap before this iteration's extrapolation, if there was one.
  double gap_before = kBlockedOffset<double>;
};

// Returns the smallest power of two of working sets that hold `variable_count` variables, but at
// most `max_set_count`, which is a power of two.
CUSVM_HOST_DEVICE int count_working_sets(int variable_count, int set_capacity, int max_set_count) {
  int count = 1;
  while (count < max_set_count && count * set_capacity < variable_count) count *= 2;
  return count;
}

struct ProblemState {
  SolverState solver;
  int64_t offset;  // the index of its first variable in the batch's arrays
  int second_constraint_start;
  int set_capacity;       // the maximum size of one working set; a multiple of kWarp
  int max_set_count = 1;  // a power of two
  VariableList active = {};
  bool is_finished = false;
  int iteration = 0;

  GradientBounds bounds[2] = {GradientBounds(), GradientBounds()};
  WorkingSetPolicy policy = {};
  int selected_count = 0;  // the total size of the working sets; 0 if the iteration has none
  int set_count = 1;
  // True if there is one working set, and it is the whole active list in order.
  bool holds_all_active = false;
  bool has_current_matrix = false;  // true if the last iteration's subproblem matrix is still valid
  SubproblemResult results[kMaxWorkingSetCount] = {};
  GradientUpdate update = {};
  MomentumState momentum = {};
  ShrinkRequest shrink_request = {};
  int shrink_level_count = 0;
  double gap_when_shrunk = 0;  // the gap when the last level was created; 0 if there is none

  __device__ int get_requested_set_count() const {
    return count_working_sets(active.count, set_capacity,
                              policy.should_use_several_sets() ? max_set_count : 1);
  }

  // Returns the number of selected variables in the sets before `set`. Set sizes differ by at most
  // one.
  __device__ int get_set_begin(int set) const { return selected_count * set / set_count; }
  __device__ int get_set_size(int set) const { return get_set_begin(set + 1) - get_set_begin(set); }

  // Requests the update for the first `delta_count` deltas. If the targets are too few to occupy
  // the GPU, the deltas are divided into several lists.
  CUSVM_HOST_DEVICE void request_update(int delta_count, VariableList targets) {
    constexpr int kTargetsToFillGpu = 1 << 16;
    const int max_lists = minimum(max_set_count, ceil_div(kTargetsToFillGpu, targets.count));
    const int length = round_up(ceil_div(delta_count, max_lists), kTileRows);
    update.targets = targets;
    update.reads_subproblem = false;
    update.list_count = 0;
    for (int begin = 0; begin < delta_count; begin += length) {
      results[update.list_count].length = 1;
      update.lists[update.list_count++] = {begin, minimum(length, delta_count - begin)};
    }
  }
};

// The arrays with one entry per variable. Variable indices are relative to their problem.
template <class T>
struct VariableArrays {
  int* row;
  double *lower, *upper, *beta, *f;
  int* selected_in;                    // the last iteration with this variable in a working set
  double *previous_beta, *previous_f;  // at the last momentum step
  int* delta_row;
  T* delta_beta;

  static constexpr size_t kBytesPerVariable = 3 * sizeof(int) + 6 * sizeof(double) + sizeof(T);

  __device__ double get_up_gradient(int i, double epsilon) const {
    return f[i] + get_up_offset<double>(beta[i], upper[i], epsilon);
  }
  __device__ double get_low_gradient(int i, double epsilon) const {
    return f[i] + get_low_offset<double>(beta[i], lower[i], epsilon);
  }
};

// A bucket's most violating variable in one direction. The values of I_low are negated, so both
// directions take the minimum.
struct ValueIndexPair {
  double value;
  int variable;
};

struct BucketMinima {
  ValueIndexPair up, low;
};

template <class T>
struct DeviceBatch {
  Kernel kernel;
  DeviceView<T> matrix;
  const double* kernel_errors;  // [row]
  double epsilon;
  int constraint_count;  // 2 for the nu formulations, otherwise 1
  // The modelled time of one kernel value of one problem, while all problems share the GPU.
  double seconds_per_value;
  int set_capacity = 0;   // the maximum over the problems
  int max_set_count = 0;  // the maximum over the problems

  ProblemState* states = nullptr;         // [problem]
  VariableArrays<T> variables = {};       // [problem, variable]
  double* products = nullptr;             // [problem, variable][list]
  BucketMinima* bucket_minima = nullptr;  // [problem][constraint][set][set_capacity]
  int* selected = nullptr;                // [problem][set * set_capacity], the newest first
  int* partitioned = nullptr;             // the same variables, grouped by set
  double* initial_beta = nullptr;         // of `partitioned`, before the subproblems were solved
  T* subproblem_matrices = nullptr;       // [problem][set][set_capacity][set_capacity]

  __device__ VariableArrays<T> get_variables(const ProblemState& state) const {
    const VariableArrays<T>& v = variables;
    const int64_t i = state.offset, delta_offset = i + (&state - states) * kExtraDeltaCount;
    return {v.row + i,
            v.lower + i,
            v.upper + i,
            v.beta + i,
            v.f + i,
            v.selected_in + i,
            v.previous_beta + i,
            v.previous_f + i,
            v.delta_row + delta_offset,
            v.delta_beta + delta_offset};
  }
  __device__ double* get_products(const ProblemState& state) const {
    return products + state.offset * max_set_count;
  }
  // Returns the offset of a problem's entries in `selected`, `partitioned` and `initial_beta`.
  __device__ int64_t get_selection_offset(int problem) const {
    return int64_t(problem) * max_set_count * set_capacity;
  }
  __device__ BucketMinima* get_bucket_minima(int problem, int constraint) const {
    return bucket_minima + get_selection_offset(problem * constraint_count + constraint);
  }
  __device__ const int* get_working_set(int problem, int set) const {
    const ProblemState& state = states[problem];
    return (state.set_count > 1 ? partitioned : selected) + get_selection_offset(problem) +
           state.get_set_begin(set);
  }
  __device__ T* get_subproblem_matrix(int problem, int set) const {
    return subproblem_matrices +
           (get_selection_offset(problem) + set * set_capacity) * set_capacity;
  }
};

// The part of a list that the block with this blockIdx.x scans.
struct Segment {
  int begin, end;

  // The length depends on the list alone, so sums over segments do not depend on the grid.
  CUSVM_HOST_DEVICE static int get_length(int count) {
    constexpr int kMinLength = 4 * kThreads;  // so that a thread's loads overlap
    return maximum(ceil_div(count, kMaxSegmentCount), kMinLength);
  }
  CUSVM_HOST_DEVICE static int get_count(int count) { return ceil_div(count, get_length(count)); }

  __device__ explicit Segment(int count)
      : begin(minimum<int64_t>(int64_t(blockIdx.x) * get_length(count), count)),
        end(minimum<int64_t>(int64_t(begin) + get_length(count), count)) {}

  __device__ bool is_empty() const { return begin == end; }
};

}  // namespace cusvm::cuda
