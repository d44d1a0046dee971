// Quantization of rows to 8 bits, and their products. cpu/int8_prefilter.hpp bounds the error.
#pragma once

#include "cpu/ops.hpp"
#include "cpu/simd/tile.hpp"

namespace cusvm::cpu {
namespace {

#ifdef __AVX2__

using Words = Vec<int32_t>;

// Adds to each lane of `sum` the dot product of four unsigned and four signed bytes.
CUSVM_INLINE inline Words add_dot_products(Words sum, Words unsigned_bytes, Words signed_bytes) {
#if defined(__AVX512VNNI__)
  return Words(_mm512_dpbusd_epi32(__m512i(sum), __m512i(unsigned_bytes), __m512i(signed_bytes)));
#elif defined(__AVX512F__)
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(unsigned_bytes), __m512i(signed_bytes));
  return sum + Words(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#else
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(unsigned_bytes), __m256i(signed_bytes));
  return sum + Words(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#endif
}

// Without VNNI, the sum of two products must fit in 16 bits, and a dot product takes twice the
// instructions and two more registers.
#ifdef __AVX512VNNI__
constexpr int kMaxSignedLevel = 127;
constexpr int kInt8Speedup = 4;
constexpr int kInt8RegisterRows = 6;
#else
constexpr int kMaxSignedLevel = 63;
constexpr int kInt8Speedup = 2;
constexpr int kInt8RegisterRows = 4;
#endif
constexpr int kMaxUnsignedLevel = 127;  // before kZeroPoint is added
constexpr int kZeroPoint = 128;

// Returns a pseudorandom number in [0, 1) that depends only on `seed` and `column`.
CUSVM_INLINE inline float hash_to_uniform(uint32_t seed, uint32_t column) {
  uint32_t bits = seed * 0x9e3779b1u + column * 0x7feb352du;
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return float(int(bits >> 8)) * 0x1p-24f;
}

QuantizationInfo quantize_row(const float* x, int width, uint32_t seed, bool as_unsigned,
                              uint8_t* __restrict out) {
  constexpr float kMinAbsValue = 1e-15f;  // keeps the product of two scales from being subnormal
  constexpr float kLevelMargin = 0.01f;   // keeps float32 rounding from exceeding the last level
  const int vectorized_width = width - width % kLanes<float>;
  Vec<float> max_abs_lanes = broadcast(kMinAbsValue);
  for (int c = 0; c < vectorized_width; c += kLanes<float>)
    max_abs_lanes = maximum(absolute(load(x + c)), max_abs_lanes);
  float max_abs = reduce_max<float>(max_abs_lanes)[0];
  for (int c = vectorized_width; c < width; ++c) max_abs = maximum(absolute(x[c]), max_abs);
  if (max_abs > __FLT_MAX__) return {max_abs, 0, 0, 0};
  const float scale =
      max_abs / ((as_unsigned ? kMaxUnsignedLevel : kMaxSignedLevel) - kLevelMargin);
  const float inverse_scale = 1 / scale;
  const int offset = as_unsigned ? kZeroPoint : 0;
  int sum = 0, square_sum = 0;
  float squared_error = 0;
#pragma omp simd reduction(+ : sum, square_sum, squared_error)
  for (int c = 0; c < width; ++c) {
    const float scaled = x[c] * inverse_scale;
    const int level = int(scaled + (hash_to_uniform(seed, c) + kZeroPoint)) - kZeroPoint;
    out[c] = uint8_t(level + offset);
    sum += level;
    square_sum += level * level;
    squared_error += (level - scaled) * (level - scaled);
  }
  return {scale, sum, square_sum, squared_error};
}

template <int VectorCount>
void multiply_int8_register_tile(const int32_t* strip, const float* lane_scales,
                                 const QuantizedView& matrix, const int* rows, int row_count,
                                 float* tile, int stride) {
  constexpr int kLaneCount = kLanes<float>;
  const int32_t* z[kInt8RegisterRows];
  Words sum[kInt8RegisterRows][VectorCount];
  CUSVM_UNROLL
  for (int r = 0; r < kInt8RegisterRows; ++r) {
    const int row = rows[minimum(r, row_count - 1)];
    z[r] = matrix.words + int64_t(row) * matrix.width;
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v)
      sum[r][v] = broadcast(-kZeroPoint * matrix.row_info[row].sum);
  }
  for (int64_t c = 0; c < matrix.width; ++c) {
    Words x[VectorCount];
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) x[v] = load(strip + (c * kStripVectors + v) * kLaneCount);
    CUSVM_UNROLL
    for (int r = 0; r < kInt8RegisterRows; ++r) {
      const Words word = broadcast(z[r][c]);
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) sum[r][v] = add_dot_products(sum[r][v], x[v], word);
    }
  }
  CUSVM_UNROLL
  for (int r = 0; r < kInt8RegisterRows; ++r, tile += stride) {
    if (r == row_count) break;
    const float scale = matrix.row_info[rows[r]].scale;
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) {
      store(tile + v * kLaneCount, __builtin_convertvector(sum[r][v], Vec<float>) *
                                       (load(lane_scales + v * kLaneCount) * scale));
    }
  }
}

void compute_int8_tile(const int32_t* panel, const float* lane_scales, int vector_count,
                       const QuantizedView& matrix, const int* rows, int row_count, float* tile) {
  constexpr int kLaneCount = kLanes<float>;
  for (int v = 0; v < vector_count; v += kStripVectors) {
    dispatch_constant<kStripVectors>(vector_count - v, [&]<int VectorCount>() {
      for (int r = 0; r < row_count; r += kInt8RegisterRows) {
        multiply_int8_register_tile<VectorCount>(
            panel + int64_t(v) * kLaneCount * matrix.width, lane_scales + v * kLaneCount, matrix,
            rows + r, row_count - r, tile + (r * vector_count + v) * kLaneCount,
            vector_count * kLaneCount);
      }
    });
  }
}

void sum_weighted_squares(const float* tile, int row_count, int vector_count, const float* weights,
                          float* sums) {
  constexpr int kLaneCount = kLanes<float>;
  constexpr float kMinSum = 1e-30f;  // avoids subnormal numbers, which are slow
  dispatch_constant<kPanelVectors>(vector_count, [&]<int VectorCount>() {
    Vec<float> sum[VectorCount];
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) sum[v] = broadcast(kMinSum);
    for (int r = 0; r < row_count; ++r, tile += VectorCount * kLaneCount) {
      CUSVM_UNROLL
      for (int v = 0; v < VectorCount; ++v) {
        const Vec<float> term = weights[r] * load(tile + v * kLaneCount);
        sum[v] += term * term;
      }
    }
    CUSVM_UNROLL
    for (int v = 0; v < VectorCount; ++v) store(sums + v * kLaneCount, sum[v]);
  });
}

constexpr Int8Ops kInt8Ops{kInt8Speedup, quantize_row, interleave<int32_t>, compute_int8_tile,
                           sum_weighted_squares};
constexpr const Int8Ops* kInt8OpsOrNull = &kInt8Ops;

#else

constexpr const Int8Ops* kInt8OpsOrNull = nullptr;

#endif

}  // namespace
}  // namespace cusvm::cpu
