// A tile of kernel values: the dense product, the sparse product, then the kernel function.
#pragma once

#include "core/kernel.hpp"
#include "cuda/simt_product.cuh"
#include "cuda/sparse_product.cuh"
#include "cuda/tensor_core_product.cuh"

// For kernels that compute tiles. More than two blocks to a multiprocessor would spill registers.
#define CUSVM_TILE_KERNEL __global__ void __launch_bounds__(kTileThreads, 2)

namespace cusvm::cuda {

// Calls callback(product) with the dense product implementation for `matrix`.
template <class T, class Callback>
void dispatch_product(const DeviceView<T>& matrix, Callback callback) {
  if constexpr (kIsFloat32<T>) {
    if (matrix.scale) return callback(TensorCoreProduct{});
  }
  callback(SimtProduct<T>{});
}

template <class Product>
struct TileMemory {
  union {
    typename Product::Memory product;
    typename SparseProduct<typename Product::Real>::Memory sparse_product;
  };
  TileOperands<typename Product::Real> operands;
};

// With the kernel type as a compile-time constant, the branch on it and its constants are hoisted
// out of the loop.
template <KernelType kType, class T>
__device__ __forceinline__ void apply_kernel(Kernel kernel, const TileOperands<T>& operands,
                                             ThreadTile<T>& tile) {
  kernel.type = kType;
  const auto apply = [&](int i, int j, T& value) {
    value = evaluate_kernel<T, DeviceMath>(kernel, value, operands.bias[tile.a(i)],
                                           operands.bias[kTileRows + tile.b(j)]);
  };
  if constexpr (kType == KernelType::Rbf && kIsFloat32<T>) {
    tile.for_each(apply);
  } else {
    tile.for_each_rolled(apply);
  }
}

// Returns the tile K(row row_a(i) of a, row row_b(j) of b). Both functions must return a valid row
// for every index of the tile. For a precomputed kernel, b holds the values, which may be
// asymmetric. The solver reads them by rows as LIBSVM does, so row_b returns the columns, or row_a
// if kIsTransposed. `memory` may be reused on return.
template <class Product, bool kIsTransposed = false, class T, class RowA, class RowB>
__device__ __forceinline__ ThreadTile<T> compute_kernel_tile(const Kernel& kernel,
                                                             const DeviceView<T>& a, RowA row_a,
                                                             const DeviceView<T>& b, RowB row_b,
                                                             TileMemory<Product>& memory) {
  TileOperands<T>& operands = memory.operands;
  const bool is_precomputed = kernel.type == KernelType::Precomputed;
  const auto load_operand = [&](int operand, const DeviceView<T>& matrix, int row) {
    operands.row[operand] = row;
    if (!is_precomputed) operands.bias[operand] = matrix.bias[row];
    if (matrix.scale) operands.scale[operand] = matrix.scale[row];
  };
  const int t = threadIdx.x;
  if (t < kTileRows) load_operand(t, a, row_a(t));
  if (t < kTileColumns<T>) load_operand(kTileRows + t, b, row_b(t));
  __syncthreads();

  ThreadTile<T> tile = is_precomputed
                           ? ThreadTile<T>{}
                           : Product::compute_tile(kernel.type, a, b, operands, memory.product);
  if (is_precomputed) {
    tile.for_each_rolled([&](int i, int j, T& value) {
      const int64_t x = operands.row[tile.a(i)], z = operands.row[kTileRows + tile.b(j)];
      value = b.dense[kIsTransposed ? z * b.width + x : x * b.width + z];
    });
  } else if (a.entry_start && b.entry_start) {
    __syncthreads();  // the dense product may still be reading the memory
    SparseProduct<T>::add(kernel.type, a, b, operands, memory.sparse_product, tile);
  }
  using enum KernelType;
  if (is_radial(kernel.type)) apply_kernel<Rbf>(kernel, operands, tile);
  if (kernel.type == Polynomial) apply_kernel<Polynomial>(kernel, operands, tile);
  if (kernel.type == Sigmoid) apply_kernel<Sigmoid>(kernel, operands, tile);
  if (kernel.type == Tanimoto) apply_kernel<Tanimoto>(kernel, operands, tile);
  if (kernel.type == Cosine) apply_kernel<Cosine>(kernel, operands, tile);
  __syncthreads();
  return tile;
}

// Maps i to first + i, clamped to below `end`.
struct ClampedRange {
  int first, end;
  __device__ int operator()(int i) const { return minimum(first + i, end - 1); }
};

// Maps i to list[index(i)].
struct ClampedList {
  const int* list;
  ClampedRange index;
  __device__ int operator()(int i) const { return list[index(i)]; }
};

}  // namespace cusvm::cuda
