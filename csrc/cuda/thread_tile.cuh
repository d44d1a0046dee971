// The shape of a tile, and how its threads share it.
#pragma once

#include "core/kernel.hpp"
#include "core/matrix_view.hpp"
#include "cuda/runtime.cuh"

namespace cusvm::cuda {

// Rows of the dense part are padded with zeros to whole packs.
template <class T>
struct DeviceView : MatrixView<T> {
  // For tensor-core products, each row's power of two that scales it into the range of float16.
  // Otherwise null.
  const float* scale;
};

// A block of kTileThreads computes kTileRows by kTileColumns values, and each thread an 8 by 8
// ThreadTile, which takes 16 multiply-adds for each pack that it loads.
inline constexpr int kTileThreads = 128;
inline constexpr int kThreadsAcross = 16;
inline constexpr int kThreadsDown = kTileThreads / kThreadsAcross;
inline constexpr int kThreadRows = 8;
inline constexpr int kTileRows = kThreadsDown * kThreadRows;
template <class T>
inline constexpr int kThreadColumns = 32 / sizeof(T);
template <class T>
inline constexpr int kTileColumns = kThreadsAcross * kThreadColumns<T>;

template <class T>
struct ThreadTile {
  T value[kThreadRows][kThreadColumns<T>];

  // Return the tile row of value[i] and the tile column of value[][j]. Adjacent threads have
  // adjacent indices.
  __device__ static int a(int i) { return int(threadIdx.x) / kThreadsAcross + i * kThreadsDown; }
  __device__ static int b(int j) { return int(threadIdx.x) % kThreadsAcross + j * kThreadsAcross; }

  // Calls callback(i, j, value) for each value, unrolled.
  template <class Callback>
  __device__ __forceinline__ void for_each(Callback callback) {
    unrolled<kThreadRows>(
        [&](int i) { unrolled<kThreadColumns<T>>([&](int j) { callback(i, j, value[i][j]); }); });
  }

  // Like for_each(), but with a loop over the rows, for a callback that is too long to unroll.
  // Registers cannot be indexed, so the rows are rotated through value[0].
  template <class Callback>
  __device__ __forceinline__ void for_each_rolled(Callback callback) {
#pragma unroll 1
    for (int i = 0; i < kThreadRows; ++i) {
      unrolled<kThreadColumns<T>>([&](int j) {
        T head = value[0][j];
        callback(i, j, head);
        unrolled<kThreadRows - 1>([&](int k) { value[k][j] = value[k + 1][j]; });
        value[kThreadRows - 1][j] = head;
      });
    }
  }
};

// A whole tile in shared memory. The padding puts the two rows of a warp in different banks.
template <class T>
struct alignas(32) TileValues {
  static constexpr int kStride = kTileColumns<T> + kThreadsAcross;
  T value[kTileRows][kStride];
};

// The data rows of a tile: first the kTileRows rows of operand a, then the kTileColumns rows of
// operand b.
template <class T>
struct TileOperands {
  static constexpr int kCount = kTileRows + kTileColumns<T>;
  int row[kCount];
  T bias[kCount];
  float scale[kCount];
};

// Loads one thread's part of a k-tile from global memory. A k-tile is kPackCount consecutive packs
// of every operand row.
template <class T, int kPackCount>
struct TileLoader {
  static constexpr int kRowsPerLoad = kTileThreads / kPackCount;
  static constexpr int kLoadCount = TileOperands<T>::kCount / kRowsPerLoad;
  static constexpr int kDepth = kPackCount * Pack<T>::kSize;  // the columns of a k-tile
  Pack<T> prefetched[kLoadCount];

  __device__ static int pack() { return threadIdx.x % kPackCount; }
  __device__ static int operand(int load) { return threadIdx.x / kPackCount + load * kRowsPerLoad; }

  __device__ void fetch(const DeviceView<T>& a, const DeviceView<T>& b,
                        const TileOperands<T>& operands, int first) {
    const int column = first + pack() * Pack<T>::kSize;
    unrolled<kLoadCount>([&](int load) {
      const T* dense = (load * kRowsPerLoad < kTileRows ? a.dense : b.dense) + column;
      const auto* source = dense + int64_t(operands.row[operand(load)]) * a.width;
      prefetched[load] = column < a.width ? *reinterpret_cast<const Pack<T>*>(source) : Pack<T>{};
    });
  }

  // Passes all columns through shared memory, one k-tile at a time. store(operand, pack) writes to
  // it, and multiply(column_count) reads it while the next k-tile is being loaded.
  template <class Store, class Multiply>
  __device__ __forceinline__ void for_each_k_tile(const DeviceView<T>& a, const DeviceView<T>& b,
                                                  const TileOperands<T>& operands, Store store,
                                                  Multiply multiply) {
    fetch(a, b, operands, 0);
    for (int first = 0; first < a.width; first += kDepth) {
      unrolled<kLoadCount>([&](int load) { store(operand(load), prefetched[load]); });
      __syncthreads();
      fetch(a, b, operands, first + kDepth);
      multiply(minimum(a.width - first, kDepth));
      __syncthreads();
    }
  }
};

}  // namespace cusvm::cuda
