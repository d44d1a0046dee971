// Divides the selected variables into working sets that lie apart in the input space, and combines
// the sets' directions. core/parallel_working_sets.hpp has the mathematics and the policy.
#pragma once

#include "cuda/device_batch.cuh"
#include "cuda/reduce.cuh"

namespace cusvm::cuda {

// Each row's inner products with a few evenly spaced pivot rows. The difference of two of them is
// the row's projection on the line between two pivots, which needs only two loads for any width.
template <class T>
struct Projections {
  static constexpr int kPivotCount = 32;
  T* values;  // [pivot][row]
  int row_count;

  __device__ int get_pivot_row(int pivot) const {
    return int((2 * (pivot % kPivotCount) + 1) * int64_t(row_count) / (2 * kPivotCount));
  }
  __device__ T& at(int pivot, int row) const { return values[int64_t(pivot) * row_count + row]; }
};

// blockIdx.x is a tile of the rows.
template <class Product, class T>
CUSVM_TILE_KERNEL compute_projections(DeviceBatch<T> batch, Projections<T> projections) {
  const bool is_precomputed = batch.kernel.type == KernelType::Precomputed;
  const Kernel product{is_precomputed ? KernelType::Precomputed : KernelType::Linear, 0, 0, 0};
  const ClampedRange rows{int(blockIdx.x) * kTileColumns<T>, projections.row_count};
  const auto get_pivot_row = [&](int pivot) { return projections.get_pivot_row(pivot); };
  ThreadTile<T> tile = compute_kernel_tile(product, batch.matrix, get_pivot_row, batch.matrix, rows,
                                           get_shared_memory<TileMemory<Product>>());
  tile.for_each([&](int i, int j, T value) {
    const int pivot = tile.a(i), row = rows.first + tile.b(j);
    if (pivot < projections.kPivotCount && row < rows.end) projections.at(pivot, row) = value;
  });
}

struct SplitDirection {
  int first_pivot, second_pivot;
  float mean;  // the mean of the sampled projections
};

// Each warp evaluates one pair of pivots on a sample of one row per lane. Returns the pair with the
// maximum variance along its unit direction. `row` is kInvalidIndex for a lane without a sample.
template <class T>
__device__ SplitDirection choose_split_direction(const Projections<T>& projections, int row,
                                                 unsigned seed) {
  constexpr int kPivotCount = Projections<T>::kPivotCount;
  const unsigned hash = (seed * kWarp + warp_index()) * 2654435761u;
  const int a = (hash >> 24) % kPivotCount;
  const int b = (a + 1 + (hash >> 12) % (kPivotCount - 1)) % kPivotCount;
  const auto project = [&](int r) { return float(projections.at(a, r) - projections.at(b, r)); };
  const bool has_sample = row != kInvalidIndex;
  const float value = has_sample ? project(row) : 0;
  const float squared_length =
      absolute(project(projections.get_pivot_row(a)) - project(projections.get_pivot_row(b)));
  const float inverse_count =
      fast_reciprocal(float(maximum(warp_reduce<int>(has_sample, Sum{}), 1)));
  const float mean = inverse_count * warp_reduce(value, Sum{}),
              offset = has_sample ? value - mean : 0;
  const float variance =
      inverse_count * warp_reduce(offset * (offset * fast_reciprocal(squared_length)), Sum{});
  // Ties go to the first warp, so warps without samples change nothing.
  const int key = (variance < INFINITY ? __float_as_int(variance) & -kWarp : 0) - warp_index();
  const int best_warp = -block_reduce(key, Max{}) & (kWarp - 1);
  // Every thread contributes 0 but one, so these sums are broadcasts.
  const bool is_best = warp_index() == best_warp && lane_index() == 0;
  const int pair = block_reduce(is_best ? a * kPivotCount + b : 0, Sum{});
  const int mean_bits = block_reduce(is_best ? __float_as_int(mean) : 0, Sum{});
  return {pair / kPivotCount, pair % kPivotCount, __int_as_float(mean_bits)};
}

// Recursively splits the selected variables at the median of a projection. blockIdx.y is the
// problem and blockIdx.x is a set. Each block computes only the splits that lead to its set, so
// blocks need not communicate. A block has DeviceBatch::set_capacity threads.
template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads)
    partition_working_sets(DeviceBatch<T> batch, Projections<T> projections) {
  constexpr int kKeyBits = 14;  // the sign, the exponent and five bits of the mantissa
  const ProblemState& state = batch.states[blockIdx.y];
  const int set = blockIdx.x;
  if (state.set_count == 1 || set >= state.set_count) return;
  const int* selected = batch.selected + batch.get_selection_offset(blockIdx.y);
  const int* row_of_variable = batch.get_variables(state).row;
  ThreadKeys<kMaxWorkingSetCount> rows{};
  unsigned mask = 0;
  unrolled<kMaxWorkingSetCount>([&](int j) {
    const int index = threadIdx.x + j * state.set_capacity;
    if (int(threadIdx.x) >= state.set_capacity || index >= state.selected_count) return;
    rows.value[j] = row_of_variable[selected[index]];
    mask |= 1u << j;
  });
  for (int width = state.set_count; width > 1; width /= 2) {
    const int first_set = set / width * width, middle_set = first_set + width / 2;
    int sample_row = kInvalidIndex;
    unrolled<kMaxWorkingSetCount>([&](int j) {
      const bool is_preferred = j <= int(threadIdx.x) % state.set_count;  // samples the whole list
      if (mask >> j & 1 && (is_preferred || sample_row == kInvalidIndex)) {
        sample_row = rows.value[j];
      }
    });
    const SplitDirection direction = choose_split_direction(
        projections, sample_row, state.iteration * kMaxWorkingSetCount + middle_set);
    ThreadKeys<kMaxWorkingSetCount> keys{};
    unrolled<kMaxWorkingSetCount>([&](int j) {
      if (!(mask >> j & 1)) return;
      const float offset = float(projections.at(direction.first_pivot, rows.value[j]) -
                                 projections.at(direction.second_pivot, rows.value[j])) -
                           direction.mean;
      keys.value[j] =
          (to_ordered_bits(__float_as_int(offset)) >> (32 - kKeyBits)) + (1 << (kKeyBits - 1));
    });
    const int left_count = state.get_set_begin(middle_set) - state.get_set_begin(first_set);
    const unsigned left_mask = select_top_k<kKeyBits>(keys, mask, left_count);
    mask = set < middle_set ? left_mask : mask & ~left_mask;
  }
  int length = state.get_set_begin(set), index = append_items(__popc(mask), length);
  int* partitioned = batch.partitioned + batch.get_selection_offset(blockIdx.y);
  unrolled<kMaxWorkingSetCount>([&](int j) {
    if (mask >> j & 1) partitioned[index++] = selected[threadIdx.x + j * state.set_capacity];
  });
}

// Adds an iteration's results to its problem's state. One thread calls it.
template <class T>
__device__ void record_iteration(const DeviceBatch<T>& batch, ProblemState& state,
                                 double efficiency) {
  IterationWork work{state.set_count, 0, 0, efficiency, 0, 0};
  int delta_count = 0;
  for (int set = 0; set < state.set_count; ++set) {
    work.serial_step_count = maximum(state.results[set].step_count, work.serial_step_count);
    work.total_step_count += state.results[set].step_count;
    state.solver.squared_error += state.results[set].error_change;
    delta_count += state.update.lists[set].count;
  }
  work.subproblem_seconds = batch.seconds_per_value * state.selected_count * state.get_set_size(0);
  work.update_seconds = batch.seconds_per_value * delta_count * state.active.count;
  state.policy.update(work);
  if (batch.kernel.type == KernelType::Linear && !state.holds_all_active) {
    constexpr CostModel kCosts;
    const double seconds = kCosts.gpu_iteration_seconds + work.update_seconds;
    state.solver.extra_work_units += int64_t(seconds * (1 / kCosts.gpu_step_seconds));
  }
  state.solver.step_count += work.total_step_count;
  state.solver.serial_step_count += work.serial_step_count;
  // Several sets may miss a violating pair that a single set would update.
  state.solver.is_stalled = delta_count == 0 && state.set_count == 1;
}

// Returns the number of warps per working set in combine_directions. A lane gets up to eight
// variables.
CUSVM_HOST_DEVICE int count_warps_per_set(int set_capacity) {
  return ceil_div(set_capacity, 8 * kWarp);
}

// Solves for the step lengths, and scales each set's change of beta. It runs after compute_products
// and before add_products, which scales the gradient's change. There is one block per problem.
template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads) combine_directions(DeviceBatch<T> batch) {
  ProblemState& state = batch.states[blockIdx.x];
  const int warps_per_set = count_warps_per_set(state.set_capacity),
            threads_per_set = warps_per_set * kWarp;
  const int set_count = state.set_count, set = threadIdx.x / threads_per_set;
  if (set_count == 1) return;
  struct TempStorage {
    double warp_sums[kMaxBlockThreads / kWarp][kMaxWorkingSetCount];
    StepLengthProblem problem;
  };
  TempStorage& storage = get_shared_memory<TempStorage>();
  const VariableArrays<T> v = batch.get_variables(state);
  // Calls callback(variable, initial beta) for the thread's variables that SMO has changed.
  const auto for_each_change = [&](auto callback) {
    if (set >= set_count) return;
    const int64_t offset = batch.get_selection_offset(blockIdx.x) + state.get_set_begin(set);
    for (int k = threadIdx.x % threads_per_set; k < state.get_set_size(set); k += threads_per_set) {
      const int i = batch.partitioned[offset + k];
      if (const double initial_beta = batch.initial_beta[offset + k]; initial_beta != v.beta[i]) {
        callback(i, initial_beta);
      }
    }
  };

  double hessian_row[kMaxWorkingSetCount] = {};
  for_each_change([&](int i, double initial_beta) {
    const double* products = batch.get_products(state) + int64_t(i) * set_count;
    unrolled<kMaxWorkingSetCount>([&](int q) {
      if (q <= set) hessian_row[q] += (v.beta[i] - initial_beta) * products[q];
    });
  });
  unrolled<kMaxWorkingSetCount>([&](int q) {
    if (q > set || set >= set_count) return;
    const double sum = warp_reduce(hessian_row[q], Sum{});
    if (lane_index() == 0) storage.warp_sums[warp_index()][q] = sum;
  });
  __syncthreads();
  if (const int q = threadIdx.x % threads_per_set; set < set_count && q <= set) {
    double sum = 0;
    for (int w = 0; w < warps_per_set; ++w) sum += storage.warp_sums[set * warps_per_set + w][q];
    storage.problem.hessian[set][q] = storage.problem.hessian[q][set] = sum;
    if (q == 0) storage.problem.gradient[set] = state.results[set].linear_change;
  }
  __syncthreads();
  const double efficiency = threadIdx.x == 0 ? storage.problem.solve(set_count) : 0;
  __syncthreads();

  const double length = set < set_count ? storage.problem.length[set] : 1;
  double error_change = 0;
  if (length < 1) {
    for_each_change([&](int i, double initial_beta) {
      const double unscaled_beta = v.beta[i], error = batch.kernel_errors[v.row[i]];
      v.beta[i] = minimum(
          maximum(initial_beta + length * (unscaled_beta - initial_beta), v.lower[i]), v.upper[i]);
      error_change += SolverState::compute_error_change(initial_beta, v.beta[i], error) -
                      SolverState::compute_error_change(initial_beta, unscaled_beta, error);
    });
  }
  error_change = block_reduce(error_change, Sum{});
  if (threadIdx.x > 0) return;
  for (int p = 0; p < set_count; ++p) state.results[p].length = storage.problem.length[p];
  state.solver.squared_error += error_change;
  record_iteration(batch, state, efficiency);
}

}  // namespace cusvm::cuda
