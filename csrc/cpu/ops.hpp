// The hot loops, compiled once for each instruction set from simd/.
#pragma once

#include <string>
#include <vector>

#include "core/kernel.hpp"
#include "core/matrix_view.hpp"
#include "core/schedule_view.hpp"
#include "core/stopping.hpp"

namespace cusvm::cpu {

// The number of SIMD vectors in a panel: enough independent sums to hide the latency of a
// multiply-add.
inline constexpr int kPanelVectors = 8;
// The maximum number of rows in a tile. With a full panel, a tile takes half of the L1 cache.
inline constexpr int kTileRows = 48;
inline constexpr int kBytesPerWord = sizeof(uint32_t);
// The number of SIMD vectors in a slot of PanelView::indicators.
inline constexpr int kIndicatorVectors = kPanelVectors / kBytesPerWord;
// Arrays that are read in whole vectors are padded to a multiple of this.
inline constexpr int kPadding = 16;
// A variable's index within a subproblem is stored in this many low bits of its comparison key.
inline constexpr int kIndexBits = 11;
inline constexpr int kMaxSubproblemSize = 1 << kIndexBits;

// Transposed rows, one per vector lane. Every kernel value on the CPU is computed between a panel
// and rows that are read in place, so shrinking never copies data.
template <class T>
struct PanelView {
  int vector_count;
  const T* dense;  // [strip][column][lane of the strip]
  const T* bias;
  const T* sparse;          // [slot][lane]; slot 0 is all zeros
  const int* column_slots;  // the slot of each input column
  // If not null, replaces `sparse`: [slot][vector / kBytesPerWord][lane of the vector]. Byte
  // vector % kBytesPerWord of a word is 1 if the row has an entry in that slot's column.
  const uint32_t* indicators;
};

// A working set and its dense kernel matrix. Arrays are padded with variables that cannot move.
template <class T>
struct SubproblemView {
  int size;                     // padded
  int second_constraint_start;  // padded; equal to `size` with one constraint
  const T* kernel;
  int stride;
  const T* diagonal;
  T *f, *up_offset, *low_offset;  // the offsets are defined in core/smo_step.hpp
  double* beta;
  const double *lower, *upper;
  double epsilon;
};

// Variable i belongs to bucket i % period. Each bucket stores its minimum gradient over I_up and
// its maximum gradient over I_low, with their indices.
struct BucketMinima {
  int period, count;                 // multiples of kPadding; only the first `count` are filled
  double *min_up, *min_negated_low;  // the maximum is negated, so that both are minima
  int64_t *up_index, *low_index;
};

template <class T>
struct Ops {
  int lane_count;        // per vector
  int strip_lane_count;  // per strip of a panel's dense part

  // strip[c * strip_lane_count + i] = rows[i][c] for one vector of rows. Lanes from `row_count` on
  // are zero.
  void (*interleave)(const T* const* rows, int row_count, int width, T* strip);
  // tile[r * stride + lane] = the dense product of rows[r] and the panel's row in that lane, for up
  // to kTileRows rows.
  void (*compute_dense_tile)(KernelType, const PanelView<T>&, const MatrixView<T>&, const int* rows,
                             int row_count, T* tile, int stride);
  // Adds the sparse product to such a tile, and applies the kernel function.
  void (*finish_tile)(const Kernel&, const PanelView<T>&, const MatrixView<T>&, const int* rows,
                      int row_count, T* tile, int stride);
  // f[r] += sum over lanes of tile[r][lane] coef[lane]
  void (*reduce_lanes)(const T* tile, int row_count, int vector_count, const T* coef, double* f);
  // For each term range:
  // sums[output - first_output][lane] += sum over its terms of coef tile[vector][lane]
  void (*reduce_rows)(const T* tile, int vector_count, const TermRange* term_ranges,
                      int range_count, const Term<T>*, int first_output, double* sums,
                      int64_t stride);
  // kernel_rows[lane][offset + r] = tile[r][lane], for lane < kernel_row_count
  void (*transpose)(const T* tile, int row_count, int vector_count, T* const* kernel_rows,
                    int kernel_row_count, int offset);
  // f[t] += coef[s] kernel_rows[s][columns[t] - base], for each s in order. If `columns` is null,
  // the column is base + t.
  void (*accumulate_kernel_rows)(const T* const* kernel_rows, const double* coef,
                                 int kernel_row_count, const int* columns, int base,
                                 int target_count, double* f);
  // Runs SMO until the subproblem's gap is below `target_gap`, and returns the number of steps.
  int (*run_smo)(const SubproblemView<T>&, T target_gap, int max_steps);
  // Fills the buckets from variables [begin, end), and returns the overall gradient bounds.
  GradientBounds (*reduce_buckets)(const double* f, const double* up_offset,
                                   const double* low_offset, int begin, int end,
                                   const BucketMinima&);
  // Returns how many values are below `limit`. `count` is a multiple of kPadding.
  int (*count_below)(const double* values, int count, double limit);
};

// Statistics of one quantized row. All but `scale` are in units of `scale`.
struct QuantizationInfo {
  float scale;
  int sum, square_sum;  // of the quantized values
  float squared_error;  // the squared distance from the original row
};

// Quantized rows, with one byte per value and four bytes per word.
struct QuantizedView {
  const int32_t* words;
  int width;  // in words
  const QuantizationInfo* row_info;
};

// 8-bit products, with the tile and panel shapes of Ops<float>. A panel's bytes are offset by 128
// to make them unsigned.
struct Int8Ops {
  int speedup;  // relative to float32 products

  // Quantizes `x` by unbiased stochastic rounding. `seed` determines the random numbers.
  QuantizationInfo (*quantize_row)(const float* x, int width, uint32_t seed, bool as_unsigned,
                                   uint8_t* out);
  void (*interleave)(const int32_t* const* rows, int row_count, int width, int32_t* strip);
  // Like compute_dense_tile, with the panel's lane count as the stride.
  void (*compute_tile)(const int32_t* panel, const float* lane_scales, int vector_count,
                       const QuantizedView&, const int* rows, int row_count, float* tile);
  // sums[lane] = sum over r of (weights[r] tile[r][lane])^2
  void (*sum_weighted_squares)(const float* tile, int row_count, int vector_count,
                               const float* weights, float* sums);
};

struct InstructionSet {
  const char* name;
  Ops<float> float32_ops;
  Ops<double> float64_ops;
  const Int8Ops* int8_ops;  // null if 8-bit products are no faster

  template <class T>
  const Ops<T>& ops() const {
    if constexpr (kIsFloat32<T>) {
      return float32_ops;
    } else {
      return float64_ops;
    }
  }
};

// Returns the instruction sets that this processor supports, the fastest first.
std::vector<const InstructionSet*> get_instruction_sets();

// Returns the fastest supported set if `name` is empty. Throws if `name` is not supported.
const InstructionSet& find_instruction_set(const std::string& name);

}  // namespace cusvm::cpu
