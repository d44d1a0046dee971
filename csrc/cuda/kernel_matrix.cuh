// The two operations that the solver needs on the kernel matrix: the values within a working set,
// and K times a change of beta.
#pragma once

#include "cuda/kernel_cache.cuh"

namespace cusvm::cuda {

// Maps i to the matrix row of variables[index(i)].
struct VariableRows {
  const int* row;
  VariableList variables;
  ClampedRange index;
  __device__ int operator()(int i) const { return row[variables[index(i)]]; }
};

// blockIdx.z is the problem, blockIdx.y the set, and blockIdx.x a tile of that set's matrix. Whole
// tiles are written, so that a Pack that extends past the last variable contains valid numbers.
template <class Product, class T>
CUSVM_TILE_KERNEL compute_subproblem_matrices(DeviceBatch<T> batch) {
  const ProblemState& state = batch.states[blockIdx.z];
  const int set = blockIdx.y, capacity = batch.set_capacity;
  if (set >= state.set_count || state.has_current_matrix) return;
  const VariableList variables{batch.get_working_set(blockIdx.z, set), state.get_set_size(set)};
  const int size = variables.count, column_tile_count = ceil_div(size, kTileColumns<T>);
  const int* row = batch.get_variables(state).row;
  T* const matrix = batch.get_subproblem_matrix(blockIdx.z, set);
  for (int item = blockIdx.x; item < column_tile_count * ceil_div(size, kTileRows);
       item += gridDim.x) {
    const int top = item / column_tile_count * kTileRows;
    const int left = item % column_tile_count * kTileColumns<T>;
    ThreadTile<T> tile = compute_kernel_tile(
        batch.kernel, batch.matrix, VariableRows{row, variables, {top, size}}, batch.matrix,
        VariableRows{row, variables, {left, size}}, get_shared_memory<TileMemory<Product>>());
    tile.for_each([&](int i, int j, T value) {
      const int a = top + tile.a(i), b = left + tile.b(j);
      if (a < size && b < capacity) matrix[a * capacity + b] = value;
    });
  }
}

// Reads tile(i, j) = get_row(rows(i))[columns(j)].
template <class T, class GetRow, class Columns>
__device__ __forceinline__ ThreadTile<T> gather_tile(GetRow get_row, ClampedList rows,
                                                     Columns columns) {
  ThreadTile<T> tile;
  int column[kThreadColumns<T>];
  unrolled<kThreadColumns<T>>([&](int j) { column[j] = columns(tile.b(j)); });
  unrolled<kThreadRows>([&](int i) {
    const T* values = get_row(rows(tile.a(i)));
    unrolled<kThreadColumns<T>>([&](int j) { tile.value[i][j] = values[column[j]]; });
  });
  return tile;
}

// Computes DeviceBatch::products for each list of the pending GradientUpdate. blockIdx.y is the
// problem. The blocks along x share the pairs of a list and a tile of targets.
template <class Product, class T>
CUSVM_TILE_KERNEL compute_products(DeviceBatch<T> batch, KernelCacheView<T> cache) {
  if (cache.capacity > 0 && blockIdx.x + blockIdx.y + threadIdx.x == 0) {
    cache.counts->filled = cache.counts->reserved;
  }
  const ProblemState& state = batch.states[blockIdx.y];
  const GradientUpdate& update = state.update;
  const VariableArrays<T> v = batch.get_variables(state);
  // The partial sums of each thread are in shared memory, which leaves the registers for the tile.
  struct PartialSums {
    double values[kThreadsDown][kTileColumns<T>];
  };
  PartialSums& partial_sums = get_shared_memory<PartialSums>();
  const auto get_sum = [&](int j) -> double& {
    return partial_sums.values[ThreadTile<T>::a(0)][ThreadTile<T>::b(j)];
  };
  const int list_count = update.list_count;
  const int item_count = list_count * ceil_div(update.targets.count, kTileColumns<T>);
  for (int item = blockIdx.x; item < item_count; item += gridDim.x) {
    const DeltaList list = update.lists[item % list_count];
    const ClampedRange index{item / list_count * kTileColumns<T>, update.targets.count};
    const VariableRows targets{v.row, update.targets, index};
    unrolled<kThreadColumns<T>>([&](int j) { get_sum(j) = 0; });
    for (int first = list.begin, end = first + list.count; first < end; first += kTileRows) {
      const ClampedList rows{v.delta_row, {first, end}};
      ThreadTile<T> tile;
      if (update.reads_subproblem) {
        const T* matrix = batch.get_subproblem_matrix(blockIdx.y, 0);
        tile = gather_tile<T>([&](int k) { return matrix + k * batch.set_capacity; }, rows, index);
      } else if (cache.has_all_rows(rows)) {
        tile = gather_tile<T>([&](int row) { return cache.get_row(row); }, rows, targets);
      } else {
        tile = compute_kernel_tile(batch.kernel, batch.matrix, rows, batch.matrix, targets,
                                   get_shared_memory<TileMemory<Product>>());
      }
      T deltas[kThreadRows], tile_sums[kThreadColumns<T>] = {};
      unrolled<kThreadRows>([&](int i) {
        deltas[i] = first + tile.a(i) < end ? v.delta_beta[first + tile.a(i)] : 0;
      });
      tile.for_each([&](int i, int j, T value) { tile_sums[j] += deltas[i] * value; });
      unrolled<kThreadColumns<T>>([&](int j) { get_sum(j) += tile_sums[j]; });
    }
    __syncthreads();
    if (const int t = threadIdx.x; t < kTileColumns<T> && index.first + t < index.end) {
      double total = 0;
      for (int thread_row = 0; thread_row < kThreadsDown; ++thread_row) {
        total += partial_sums.values[thread_row][t];
      }
      const int64_t variable = update.targets[index.first + t];
      batch.get_products(state)[variable * list_count + item % list_count] = total;
    }
    __syncthreads();
  }
}

// Adds each product, multiplied by its step length, to f. blockIdx.y is the problem.
template <class T>
__global__ void __launch_bounds__(kThreads) add_products(DeviceBatch<T> batch) {
  const ProblemState& state = batch.states[blockIdx.y];
  const int list_count = state.update.list_count;
  const VariableList targets = state.update.targets;
  if (list_count == 0) return;
  for (int64_t k = global_thread_index(); k < targets.count; k += gridDim.x * kThreads) {
    const int i = targets[int(k)];
    const double* products = batch.get_products(state) + int64_t(i) * list_count;
    double change = 0;
    for (int list = 0; list < list_count; ++list) {
      change += state.results[list].length * products[list];
    }
    batch.get_variables(state).f[i] += change;
  }
}

}  // namespace cusvm::cuda
