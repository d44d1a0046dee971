// A tile of kernel values: the dense product, the sparse product, then the kernel function.
#pragma once

#include "cpu/ops.hpp"
#include "cpu/simd/math.hpp"

namespace cusvm::cpu {
namespace {

// The kRegisterRows by kStripVectors accumulators take three quarters of the registers.
constexpr int kRegisterRows = 6;
constexpr int kStripVectors = kRegisterCount / 8;
// This many columns of a strip stay in the L1 cache while all the rows of a tile use them.
constexpr int kColumnChunkSize = 96;

template <class T>
void interleave(const T* const* rows, int row_count, int width, T* strip) {
  constexpr int kLaneCount = kLanes<T>;
  constexpr int kStride = kStripVectors * kLaneCount;
  int64_t c = 0;
  for (; c + kLaneCount <= width; c += kLaneCount) {
    Vec<T> square[kLaneCount];
    CUSVM_UNROLL
    for (int i = 0; i < kLaneCount; ++i) square[i] = i < row_count ? load(rows[i] + c) : Vec<T>{};
    transpose_square<T>(square);
    CUSVM_UNROLL
    for (int i = 0; i < kLaneCount; ++i) store(strip + (c + i) * kStride, square[i]);
  }
  for (; c < width; ++c) {
    store(strip + c * kStride, Vec<T>{});
    for (int i = 0; i < row_count; ++i) strip[c * kStride + i] = rows[i][c];
  }
}

// Sums columns [first_column, end_column) for up to kRegisterRows rows `x` against one strip. The
// first chunk of columns overwrites `tile`, and later ones add to it.
template <class T, int VectorCount, KernelType Type>
void multiply_register_tile(const T* strip, const T* const* x, int first_column, int end_column,
                            int row_count, T* tile, int stride) {
  constexpr int kLaneCount = kLanes<T>;
  Vec<T> sum[kRegisterRows][VectorCount];
  CUSVM_UNROLL
  for (int r = 0; r < kRegisterRows; ++r) {
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) sum[r][v] = Vec<T>{};
  }
  for (int64_t c = first_column; c < end_column; ++c) {
    Vec<T> z[VectorCount];
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) z[v] = load(strip + (c * kStripVectors + v) * kLaneCount);
    CUSVM_UNROLL
    for (int r = 0; r < kRegisterRows; ++r) {
      const Vec<T> value = broadcast(x[r][c]);
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) {
        sum[r][v] += compute_column_term<Type, T, VectorMath<T>>(value, z[v]);
      }
    }
  }
  CUSVM_UNROLL
  for (int r = 0; r < kRegisterRows; ++r, tile += stride) {
    if (r == row_count) break;
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) {
      const Vec<T> partial_sum = get_sum_factor<T>(Type) * sum[r][v];
      store(tile + v * kLaneCount,
            first_column == 0 ? partial_sum : load(tile + v * kLaneCount) + partial_sum);
    }
  }
}

template <class T, KernelType Type>
void compute_dense_product(const PanelView<T>& panel, const MatrixView<T>& matrix, const int* rows,
                           int row_count, T* tile, int stride) {
  const T* x[kTileRows];
  for (int r = 0; r < round_up(row_count, kRegisterRows); ++r) {
    x[r] = matrix.dense + int64_t(rows[minimum(r, row_count - 1)]) * matrix.width;
  }
  for (int first_column = 0; first_column < matrix.width; first_column += kColumnChunkSize) {
    const int end_column = minimum(first_column + kColumnChunkSize, matrix.width);
    for (int v = 0; v < panel.vector_count; v += kStripVectors) {
      const T* strip = panel.dense + int64_t(v) * kLanes<T> * matrix.width;
      dispatch_constant<kStripVectors>(panel.vector_count - v, [&]<int VectorCount>() {
        for (int r = 0; r < row_count; r += kRegisterRows) {
          multiply_register_tile<T, VectorCount, Type>(strip, x + r, first_column, end_column,
                                                       row_count - r,
                                                       tile + r * stride + v * kLanes<T>, stride);
        }
      });
    }
  }
}

template <class T, int VectorCount, KernelType Type>
void add_sparse_product(const PanelView<T>& panel, const MatrixView<T>& matrix, const int* rows,
                        int row_count, T* tile, int stride) {
  constexpr int kLaneCount = kLanes<T>;
  const T* const slots = panel.sparse;
  const int* const column_slots = panel.column_slots;
  for (int r = 0; r < row_count; ++r, tile += stride) {
    Vec<T> sum[VectorCount];
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v)
      sum[v] = matrix.width ? load(tile + v * kLaneCount) : Vec<T>{};
    const Entry<T>* entry = matrix.entries + matrix.entry_start[rows[r]];
    const Entry<T>* const end = matrix.entries + matrix.entry_start[rows[r] + 1];
    for (; entry < end; ++entry) {
      const T* slot = slots + int64_t(column_slots[entry->column]) * (VectorCount * kLaneCount);
      const Vec<T> value = broadcast(entry->value);
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) {
        sum[v] += compute_sparse_term<Type, T, VectorMath<T>>(value, load(slot + v * kLaneCount));
      }
    }
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) store(tile + v * kLaneCount, sum[v]);
  }
}

// Like add_sparse_product, for a matrix whose sparse entries are all equal.
inline void add_indicator_product(const PanelView<float>& panel, const MatrixView<float>& matrix,
                                  const int* rows, int row_count, float* __restrict tile,
                                  int stride) {
  constexpr int kLaneCount = kLanes<float>;
  constexpr int64_t kMaxCount = UINT8_MAX;
  const float product = matrix.entries[0].value * matrix.entries[0].value;
  for (int r = 0; r < row_count; ++r, tile += stride) {
    int64_t e = matrix.entry_start[rows[r]];
    const int64_t end = matrix.entry_start[rows[r] + 1];
    bool has_partial_sums = matrix.width > 0;
    do {
      Vec<uint32_t> counts[kIndicatorVectors] = {};
      for (const int64_t chunk_end = minimum(e + kMaxCount, end); e < chunk_end; ++e) {
        const int64_t slot = panel.column_slots[matrix.entries[e].column];
        CUSVM_UNROLL
        for (int w = 0; w < kIndicatorVectors; ++w) {
          counts[w] += load(panel.indicators + (slot * kIndicatorVectors + w) * kLaneCount);
        }
      }
      CUSVM_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        if (v == panel.vector_count) break;
        const auto count =
            Vec<int32_t>(counts[v / kBytesPerWord] >> v % kBytesPerWord * 8 & UINT8_MAX);
        const Vec<float> sum = has_partial_sums ? load(tile + v * kLaneCount) : Vec<float>{};
        store(tile + v * kLaneCount, sum + product * __builtin_convertvector(count, Vec<float>));
      }
      has_partial_sums = true;
    } while (e < end);
  }
}

template <class T, KernelType Type>
void apply_kernel(Kernel kernel, const PanelView<T>& panel, const T* bias, const int* rows,
                  int row_count, T* __restrict tile, int stride) {
  kernel.type = Type;
  const T* const lane_bias = panel.bias;
  const int lane_count = panel.vector_count * kLanes<T>;
  for (int r = 0; r < row_count; ++r, tile += stride) {
    const Vec<T> row_bias = broadcast(bias[rows[r]]);
    for (int lane = 0; lane < lane_count; lane += kLanes<T>) {
      store(tile + lane, evaluate_kernel<T, VectorMath<T>>(kernel, load(tile + lane),
                                                           load(lane_bias + lane), row_bias));
    }
  }
}

template <class T>
void compute_dense_tile(KernelType kernel_type, const PanelView<T>& panel,
                        const MatrixView<T>& matrix, const int* rows, int row_count, T* tile,
                        int stride) {
  dispatch_term<true>(kernel_type, matrix.uses_direct_sum, [&]<KernelType Type>() {
    compute_dense_product<T, Type>(panel, matrix, rows, row_count, tile, stride);
  });
}

template <class T>
void finish_tile(const Kernel& kernel, const PanelView<T>& panel, const MatrixView<T>& matrix,
                 const int* rows, int row_count, T* tile, int stride) {
  if (matrix.entry_start && panel.indicators) {
    if constexpr (kIsFloat32<T>)
      add_indicator_product(panel, matrix, rows, row_count, tile, stride);
  } else if (matrix.entry_start) {
    dispatch_term<false>(kernel.type, false, [&]<KernelType Type>() {
      dispatch_constant<kPanelVectors>(panel.vector_count, [&]<int VectorCount>() {
        add_sparse_product<T, VectorCount, Type>(panel, matrix, rows, row_count, tile, stride);
      });
    });
  } else if (matrix.width == 0) {
    for (int r = 0; r < row_count; ++r) {
      for (int v = 0; v < panel.vector_count; ++v)
        store(tile + r * stride + v * kLanes<T>, Vec<T>{});
    }
  }
  using enum KernelType;
  if (kernel.type == Linear || kernel.type == Intersection) return;
  const auto apply = is_radial(kernel.type)      ? apply_kernel<T, Rbf>
                     : kernel.type == Polynomial ? apply_kernel<T, Polynomial>
                     : kernel.type == Tanimoto   ? apply_kernel<T, Tanimoto>
                     : kernel.type == Cosine     ? apply_kernel<T, Cosine>
                                                 : apply_kernel<T, Sigmoid>;
  apply(kernel, panel, matrix.bias, rows, row_count, tile, stride);
}

}  // namespace
}  // namespace cusvm::cpu
