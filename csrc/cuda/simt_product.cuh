// Computes a tile of dense products, or of other sums of column terms, in T without tensor cores.
#pragma once

#include "cuda/thread_tile.cuh"

namespace cusvm::cuda {

struct DeviceMath : ScalarMath {
  using ScalarMath::exp2;
  __device__ static float exp2(float x) { return fast_exp2(x); }

  // Both overloads clamp b, so that its reciprocal is not flushed to zero.
  __device__ static float divide(float a, float b) {
    return a * fast_reciprocal(minimum(b, 0x1p126f));
  }
  // Two Newton iterations. A division would be a function call, for which the tile leaves no
  // registers.
  __device__ static double divide(double a, double b) {
    b = minimum(b, 0x1p1021);
    double inverse = fast_reciprocal(b);
    unrolled<2>([&](int) { inverse += inverse * (1 - b * inverse); });
    return a * inverse;
  }
};

template <class T>
struct SimtProduct {
  using Real = T;
  static constexpr int kPackCount = 4;

  struct Memory {
    // The padding spreads the packs of one row over the banks.
    Pack<T> packs[kPackCount][TileOperands<T>::kCount + 2];
  };

  template <KernelType kType>
  __device__ __forceinline__ static void add(const Memory& memory, int column_count,
                                             ThreadTile<T>& tile) {
#pragma unroll 1
    for (int p = 0; p < column_count / Pack<T>::kSize; ++p) {
      Pack<T> z[kThreadColumns<T>];
      unrolled<kThreadColumns<T>>([&](int j) { z[j] = memory.packs[p][kTileRows + tile.b(j)]; });
      unrolled<kThreadRows>([&](int i) {
        const Pack<T> x = memory.packs[p][tile.a(i)];
        unrolled<Pack<T>::kSize>([&](int c) {
          unrolled<kThreadColumns<T>>([&](int j) {
            tile.value[i][j] +=
                compute_column_term<kType, T, DeviceMath>(x.value[c], z[j].value[c]);
          });
        });
      });
    }
  }

  __device__ __forceinline__ static ThreadTile<T> compute_tile(KernelType kernel_type,
                                                               const DeviceView<T>& a,
                                                               const DeviceView<T>& b,
                                                               const TileOperands<T>& operands,
                                                               Memory& memory) {
    ThreadTile<T> tile{};
    TileLoader<T, kPackCount> loader;
    loader.for_each_k_tile(
        a, b, operands,
        [&](int operand, const Pack<T>& pack) { memory.packs[loader.pack()][operand] = pack; },
        [&](int column_count) {
          dispatch_term<true>(kernel_type, a.uses_direct_sum,
                              [&]<KernelType kType>() { add<kType>(memory, column_count, tile); });
        });
    if (a.uses_direct_sum) {
      tile.for_each([&](int, int, T& value) { value *= get_sum_factor<T>(kernel_type); });
    }
    return tile;
  }
};

}  // namespace cusvm::cuda
