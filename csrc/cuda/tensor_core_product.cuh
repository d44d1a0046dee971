// Computes a tile of dense float32 products on the tensor cores (after Ootomo and Yokota, 2022).
//
// A value is scaled by its row's power of two, and split into two float16 parts, high + low, which
// hold 22 bits. Then x.z is high.high + high.low + low.high. Tensor cores truncate when they add,
// so they sum only one k-tile, the small terms first, and the k-tiles are added in float32 with
// round-to-nearest.
#pragma once

#include <mma.h>

#include "cuda/thread_tile.cuh"

namespace cusvm::cuda {

namespace wmma = nvcuda::wmma;

// The base-2 exponent of the norm to which a row is scaled. The maximum float16 is just below 2^16.
inline constexpr int kScaledLengthExponent = 14;

// Returns a row's scale. The exponent is clamped so that the scale and its inverse are normal
// numbers for any row.
__device__ inline float compute_split_scale(double squared_length) {
  constexpr int kMaxExponent = 100;
  constexpr int kExponentBias = 1023;
  const int exponent = (__double2hiint(squared_length) >> 20 & 0x7ff) - kExponentBias;
  const int scale_exponent = kScaledLengthExponent - (exponent >> 1);
  return __int_as_float((127 + maximum(minimum(scale_exponent, kMaxExponent), -kMaxExponent))
                        << 23);
}

struct TensorCoreProduct {
  using Real = float;
  static constexpr int kPackCount = 8;
  using KTileLoader = TileLoader<float, kPackCount>;

  // A warp computes kFragmentRows by kFragmentColumns square fragments with sides of kFragmentSize.
  static constexpr int kFragmentSize = 16;
  static constexpr int kFragmentRows = 2;
  static constexpr int kFragmentColumns = 4;
  static constexpr int kStepCount = KTileLoader::kDepth / kFragmentSize;
  static constexpr int kStride = KTileLoader::kDepth + 8;  // padded, to spread rows over the banks
  using FragmentA = wmma::fragment<wmma::matrix_a, kFragmentSize, kFragmentSize, kFragmentSize,
                                   half, wmma::row_major>;
  using FragmentB = wmma::fragment<wmma::matrix_b, kFragmentSize, kFragmentSize, kFragmentSize,
                                   half, wmma::col_major>;
  using Accumulator =
      wmma::fragment<wmma::accumulator, kFragmentSize, kFragmentSize, kFragmentSize, float>;

  struct alignas(8) Halves {
    half2 value[2];
  };

  union Memory {
    struct alignas(32) Part {
      Halves values[TileOperands<float>::kCount][kStride / 4];
    } parts[2];  // high and low
    TileValues<float> products;
  };

  // The high and low parts of the kFragmentSize rows starting at `operand`, over one k-tile.
  template <class Fragment>
  struct Operand {
    Fragment high[kStepCount], low[kStepCount];

    __device__ __forceinline__ void load(const Memory& memory, int operand) {
      unrolled<kStepCount>([&](int k) {
        const auto get_address = [&](int part) {
          return reinterpret_cast<const half*>(memory.parts[part].values[operand]) +
                 k * kFragmentSize;
        };
        wmma::load_matrix_sync(high[k], get_address(0), kStride);
        wmma::load_matrix_sync(low[k], get_address(1), kStride);
      });
    }
  };

  __device__ static int get_first_row(int i) {
    return (warp_index() / 2 * kFragmentRows + i) * kFragmentSize;
  }
  __device__ static int get_first_column(int j) {
    return (warp_index() % 2 * kFragmentColumns + j) * kFragmentSize;
  }

  __device__ __forceinline__ static void store(Memory& memory, int operand, const Pack<float>& pack,
                                               float scale) {
    Halves high, low;
    unrolled<2>([&](int c) {
      const float x = pack.value[2 * c] * scale, y = pack.value[2 * c + 1] * scale;
      high.value[c] = __floats2half2_rn(x, y);
      low.value[c] =
          __floats2half2_rn(x - __low2float(high.value[c]), y - __high2float(high.value[c]));
    });
    memory.parts[0].values[operand][KTileLoader::pack()] = high;
    memory.parts[1].values[operand][KTileLoader::pack()] = low;
  }

  __device__ __forceinline__ static void add(
      const Memory& memory, Accumulator (&totals)[kFragmentRows][kFragmentColumns]) {
    Operand<FragmentA> x[kFragmentRows];
    unrolled<kFragmentRows>([&](int i) { x[i].load(memory, get_first_row(i)); });
    unrolled<kFragmentColumns>([&](int j) {
      Operand<FragmentB> z;
      z.load(memory, kTileRows + get_first_column(j));
      unrolled<kFragmentRows>([&](int i) {
        Accumulator k_tile_sum;
        wmma::fill_fragment(k_tile_sum, 0.0f);
        unrolled<kStepCount>([&](int k) {
          wmma::mma_sync(k_tile_sum, x[i].high[k], z.low[k], k_tile_sum);
          wmma::mma_sync(k_tile_sum, x[i].low[k], z.high[k], k_tile_sum);
        });
        unrolled<kStepCount>(
            [&](int k) { wmma::mma_sync(k_tile_sum, x[i].high[k], z.high[k], k_tile_sum); });
        unrolled<Accumulator::num_elements>([&](int e) { totals[i][j].x[e] += k_tile_sum.x[e]; });
      });
    });
  }

  __device__ __forceinline__ static ThreadTile<float> compute_tile(
      KernelType, const DeviceView<float>& a, const DeviceView<float>& b,
      const TileOperands<float>& operands, Memory& memory) {
    Accumulator totals[kFragmentRows][kFragmentColumns];
    const auto for_each_fragment = [&](auto callback) {
      unrolled<kFragmentRows>(
          [&](int i) { unrolled<kFragmentColumns>([&](int j) { callback(i, j, totals[i][j]); }); });
    };
    for_each_fragment([](int, int, Accumulator& sums) { wmma::fill_fragment(sums, 0.0f); });
    KTileLoader().for_each_k_tile(
        a, b, operands,
        [&](int operand, const Pack<float>& pack) {
          store(memory, operand, pack, operands.scale[operand]);
        },
        [&](int) { add(memory, totals); });
    for_each_fragment([&](int i, int j, Accumulator& sums) {
      wmma::store_matrix_sync(&memory.products.value[get_first_row(i)][get_first_column(j)], sums,
                              TileValues<float>::kStride, wmma::mem_row_major);
    });
    __syncthreads();
    // The exact reciprocal of a power of two.
    const auto get_inverse_scale = [&](int operand) {
      return __int_as_float((2 * 127 << 23) - __float_as_int(operands.scale[operand]));
    };
    ThreadTile<float> tile;
    tile.for_each([&](int i, int j, float& value) {
      value = memory.products.value[tile.a(i)][tile.b(j)] * get_inverse_scale(tile.a(i)) *
              get_inverse_scale(kTileRows + tile.b(j));
    });
    return tile;
  }
};

}  // namespace cusvm::cuda
