// Emulates float16 and the tensor cores. The fragment layout differs from every GPU's, so code that
// relies on a layout fails here. Sums are truncated as on an A100 (Fasi et al., 2021): each term at
// 24 bits below the largest, and then the result.
#pragma once

#include <type_traits>

#include "state.hpp"

struct half {
  uint16_t bits;
};

struct half2 {
  half low, high;
};

namespace emulator {

inline float half_to_float(half x) {
  const uint32_t magnitude = uint32_t(x.bits & 0x7fff) << 13;
  const float value = magnitude >= 0x7c00 << 13 ? NAN : std::bit_cast<float>(magnitude) * 0x1p112f;
  return x.bits >> 15 ? -value : value;
}

// Rounds to nearest, with ties to even. Overflow and infinity give NaN.
inline half float_to_half(float x) {
  const uint32_t sign = std::bit_cast<uint32_t>(x) >> 16 & 0x8000;
  const float magnitude = std::abs(x);
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude);
  if (!(magnitude < 65520)) return {0x7e00};
  if (magnitude < 0x1p-14f) return {uint16_t(sign | uint32_t(std::nearbyint(magnitude * 0x1p24f)))};
  return {uint16_t(sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13)};
}

}  // namespace emulator

inline half2 __floats2half2_rn(float a, float b) {
  return {emulator::float_to_half(a), emulator::float_to_half(b)};
}
inline float __low2float(half2 x) { return emulator::half_to_float(x.low); }
inline float __high2float(half2 x) { return emulator::half_to_float(x.high); }

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
inline constexpr int kFragmentSize = 16;

// A lane holds 2 rows by 4 columns of the accumulator, and the operands' rows and columns for them.
inline int get_row_index(int i) { return (threadIdx.x % 8 * 2 + i) ^ 5; }
inline int get_column_index(int j) { return (threadIdx.x % 32 / 8 * 4 + j) ^ 9; }

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M == kFragmentSize && N == kFragmentSize && K == kFragmentSize);
  static_assert(std::is_same_v<
                Layout, std::conditional_t<std::is_same_v<Use, matrix_a>, row_major, col_major>>);
  float vectors[std::is_same_v<Use, matrix_a> ? 2 : 4][kFragmentSize];
};

template <>
struct fragment<accumulator, kFragmentSize, kFragmentSize, kFragmentSize, float> {
  static constexpr int num_elements = 8;
  float x[num_elements];
};

using Accumulator = fragment<accumulator, kFragmentSize, kFragmentSize, kFragmentSize, float>;

inline void require_aligned(const void* address, size_t stride_bytes) {
  emulator::require(uintptr_t(address) % 32 == 0 && stride_bytes % 16 == 0,
                    "a fragment's address must be aligned to 32 bytes, and its stride to 16");
}

template <class Use, class Layout>
void load_matrix_sync(
    fragment<Use, kFragmentSize, kFragmentSize, kFragmentSize, half, Layout>& destination,
    const half* source, unsigned stride) {
  require_aligned(source, stride * sizeof(half));
  for (int i = 0; i < int(std::size(destination.vectors)); ++i) {
    const half* values =
        source + (std::is_same_v<Use, matrix_a> ? get_row_index(i) : get_column_index(i)) * stride;
    for (int k = 0; k < kFragmentSize; ++k)
      destination.vectors[i][k] = emulator::half_to_float(values[k]);
  }
}

inline void fill_fragment(Accumulator& sums, float value) { std::ranges::fill(sums.x, value); }

inline void store_matrix_sync(float* destination, const Accumulator& sums, unsigned stride,
                              layout_t) {
  require_aligned(destination, stride * sizeof(float));
  emulator::require(emulator::shuffle_xor(uintptr_t(destination), 31) == uintptr_t(destination),
                    "store_matrix_sync: the lanes of a warp passed different destinations");
  for (int e = 0; e < Accumulator::num_elements; ++e) {
    destination[get_row_index(e / 4) * stride + get_column_index(e % 4)] = sums.x[e];
  }
}

// sums[4 i + j] = addend[4 i + j] + dot(a[i], b[j])
void multiply_fragments(float* sums, const float (*a)[kFragmentSize],
                        const float (*b)[kFragmentSize], const float* addend);

template <class A, class B>
void mma_sync(Accumulator& sums, const A& a, const B& b, const Accumulator& addend) {
  multiply_fragments(sums.x, a.vectors, b.vectors, addend.x);
}

}  // namespace nvcuda::wmma
