// Consumers of a tile: weighted sums along either axis, and transposition into kernel rows. A tile
// has up to kTileRows rows of `vector_count` vectors. Short sums are computed in T and then
// accumulated in float64.
#pragma once

#include "cpu/ops.hpp"
#include "cpu/simd/vector.hpp"

namespace cusvm::cpu {
namespace {

// The i-th group of kLanes / RowCount consecutive lanes of the result adds up to the sum of
// get_row(first + i).
template <class T, int RowCount, class GetRow>
CUSVM_INLINE inline Vec<T> sum_rows(int first, GetRow get_row) {
  if constexpr (RowCount == 1) {
    return get_row(first);
  } else {
    const Vec<T> a = sum_rows<T, RowCount / 2>(first, get_row);
    const Vec<T> b = sum_rows<T, RowCount / 2>(first + RowCount / 2, get_row);
    return deinterleave<T, 0>(a, b) + deinterleave<T, 1>(a, b);
  }
}

template <class T>
void reduce_lanes(const T* tile, int row_count, int vector_count, const T* coef, double* f) {
  constexpr int kLaneCount = kLanes<T>;
  Vec<T> partial[kTileRows];
  dispatch_constant<kPanelVectors>(vector_count, [&]<int VectorCount>() {
    for (int r = 0; r < row_count; ++r, tile += VectorCount * kLaneCount) {
      Vec<T> sum{};
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v)
        sum += load(tile + v * kLaneCount) * load(coef + v * kLaneCount);
      partial[r] = sum;
    }
  });
  for (int r = row_count; r < round_up(row_count, kLaneCount); ++r) partial[r] = Vec<T>{};
  for (int r = 0; r < row_count; r += kLaneCount) {
    const Vec<T> sums = sum_rows<T, kLaneCount>(r, [&](int row) { return partial[row]; });
    if (r + kLaneCount <= row_count) {
      accumulate_float64<T>(f + r, sums);
    } else {
      for (int i = 0; r + i < row_count; ++i) f[r + i] += sums[i];
    }
  }
}

template <class T>
void reduce_rows(const T* tile, int vector_count, const TermRange* term_ranges, int range_count,
                 const Term<T>* terms, int first_output, double* sums, int64_t stride) {
  constexpr int kLaneCount = kLanes<T>;
  dispatch_constant<kPanelVectors>(vector_count, [&]<int VectorCount>() {
    for (const TermRange* range = term_ranges; range < term_ranges + range_count; ++range) {
      Vec<T> sum[VectorCount];
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) sum[v] = Vec<T>{};
      for (int t = range->first_term; t < range->end_term; ++t) {
        const T* row = tile + terms[t].vector_index * (VectorCount * kLaneCount);
        CUSVM_UNROLL
        for (int v = 0; v < VectorCount; ++v) sum[v] += terms[t].coef * load(row + v * kLaneCount);
      }
      double* output = sums + (range->output - first_output) * stride;
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) accumulate_float64<T>(output + v * kLaneCount, sum[v]);
    }
  });
}

template <class T>
void transpose(const T* tile, int row_count, int vector_count, T* const* kernel_rows,
               int kernel_row_count, int offset) {
  constexpr int kLaneCount = kLanes<T>;
  const int stride = vector_count * kLaneCount;
  const int vectorized_count = row_count / kLaneCount * kLaneCount;
  for (int lane = 0; lane < kernel_row_count; lane += kLaneCount) {
    for (int r = 0; r < vectorized_count; r += kLaneCount) {
      Vec<T> square[kLaneCount];
      CUSVM_UNROLL
      for (int i = 0; i < kLaneCount; ++i) square[i] = load(tile + (r + i) * stride + lane);
      transpose_square<T>(square);
      CUSVM_UNROLL
      for (int i = 0; i < kLaneCount; ++i) {
        if (lane + i < kernel_row_count) store(kernel_rows[lane + i] + offset + r, square[i]);
      }
    }
  }
  for (int r = vectorized_count; r < row_count; ++r) {
    for (int lane = 0; lane < kernel_row_count; ++lane)
      kernel_rows[lane][offset + r] = tile[r * stride + lane];
  }
}

// Every branch does the same float64 operations in the same order, so results do not depend on the
// contents of the kernel cache.
template <class T>
void accumulate_kernel_rows(const T* const* kernel_rows, const double* coef, int kernel_row_count,
                            const int* columns, int base, int target_count, double* __restrict f) {
  constexpr int kMaxStreamCount = 8;  // the hardware prefetcher follows this many well
  for (int s = 0; s < kernel_row_count; s += kMaxStreamCount) {
    dispatch_constant<kMaxStreamCount>(kernel_row_count - s, [&]<int StreamCount>() {
      const T* streams[StreamCount];
      double stream_coef[StreamCount];
      for (int i = 0; i < StreamCount; ++i) {
        streams[i] = kernel_rows[s + i];
        stream_coef[i] = coef[s + i];
      }
      const auto add = [&](int t, int column) CUSVM_INLINE {
        double sum = f[t];
        CUSVM_UNROLL
        for (int i = 0; i < StreamCount; ++i)
          sum = multiply_add(stream_coef[i], streams[i][column], sum);
        f[t] = sum;
      };
      if (columns) {
        for (int t = 0; t < target_count; ++t) add(t, columns[t] - base);
      } else {
#pragma omp simd
        for (int t = 0; t < target_count; ++t) add(t, base + t);
      }
    });
  }
}

}  // namespace
}  // namespace cusvm::cpu
