// The hot loops of scanning, included by cpu_loops.cpp. A lane holds one cell of a row of cells.
#pragma once

#include "cpu/simd/int8.hpp"
#include "cpu/simd/vector.hpp"
#include "vision/cpu_loops.hpp"

namespace cusvm::cpu {
namespace {

using Floats = Vec<float>;
using Ints = Vec<int32_t>;
constexpr int kCellsPerVector = kLanes<float>;
static_assert(kCellsPerVector <= kMaxScanLanes);

CUSVM_INLINE inline Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }
CUSVM_INLINE inline Ints round_to_ints(Floats v) { return __builtin_convertvector(v + 0.5f, Ints); }
CUSVM_INLINE inline Floats extract_byte(Ints words, int k) {
  return to_floats(words >> 8 * k & 255);
}

CUSVM_INLINE inline Ints load_words(const uint8_t* bytes) {
  Ints words;
  __builtin_memcpy(&words, bytes, sizeof words);
  return words;
}

CUSVM_INLINE inline Floats compute_sqrt(Floats v) {
#ifdef __AVX512F__
  return _mm512_maskz_sqrt_ps(0xffff, v);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(v);
#else
  return make_vector<float>([&](int i) { return __builtin_sqrtf(v[i]); });
#endif
}

#ifndef __AVX2__
// The portable form of the function in cpu/simd/int8.hpp. The unsigned bytes are below 128, so the
// sum of two products fits in 16 bits.
CUSVM_INLINE inline Ints add_dot_products(Ints sum, Ints unsigned_bytes, Ints signed_bytes) {
  using Halves = Vec<int16_t>;
  using Unsigned = Vec<uint16_t>;
  const Halves a = Halves(unsigned_bytes), b = Halves(signed_bytes);
  const Halves low = Halves(Unsigned(b) << 8) >> 8;
  const Ints pairs = Ints((a & 255) * low + (a >> 8) * (b >> 8));
  return sum + (pairs >> 16) + (Ints(Vec<uint32_t>(pairs) << 16) >> 16);
}
#endif

// Interpolates vertically and then horizontally, in fixed point.
void resize_row(const uint8_t* __restrict above, const uint8_t* __restrict below, int y_weight,
                int width, uint8_t* __restrict row, const InterpolationGroup* groups,
                int group_count, uint8_t* __restrict out) {
  const uint16_t below_weight = y_weight, above_weight = kWeightScale - y_weight;
#pragma omp simd
  for (int x = 0; x < width; ++x)
    row[x] = uint16_t(above[x] * above_weight + below[x] * below_weight + kWeightScale / 2) /
             kWeightScale;
  for (const InterpolationGroup* group = groups; group < groups + group_count;
       ++group, out += kInterpolationGroupSize) {
    const uint8_t* source = row + group->first;
#ifdef __AVX2__
    const auto load_bytes = [](const uint8_t* address) {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(address));
    };
    const __m128i pairs = _mm_shuffle_epi8(load_bytes(source), load_bytes(group->indices));
    const __m128i interpolated = _mm_mulhrs_epi16(
        _mm_maddubs_epi16(pairs, load_bytes(group->weights)), _mm_set1_epi16(32768 / kWeightScale));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(out), _mm_packus_epi16(interpolated, interpolated));
#else
    for (int i = 0; i < kInterpolationGroupSize; ++i) {
      const uint8_t *pair = source + group->indices[2 * i], *weights = group->weights + 2 * i;
      out[i] =
          unsigned(pair[0] * weights[0] + pair[1] * weights[1] + kWeightScale / 2) / kWeightScale;
    }
#endif
  }
}

// Lane j holds the pixels between the centres of cells j - 1 and j; see Hog::lead_width().
void accumulate_band_votes(const Hog& hog, const Band& band, int64_t stride, float* upper,
                           float* lower) {
  constexpr float kDiagonal = std::numbers::sqrt2_v<float> / 2;
  // GCC emits one max instruction only for a limit that is not a constant.
  const Floats zero = Floats{} + 0 * hog.cutoff_cosine;
  const Ints columns =
      make_vector<int32_t>([](int i) { return kScanCellSize * i - kScanCellSize / 2; });
  const float cutoff_cosine = hog.cutoff_cosine;
  for (int j = 0; j <= band.width / kScanCellSize; j += kCellsPerVector) {
    Floats masks[kScanCellSize];  // 0 outside the image, and 1 inside
    for (int k = 0; k < kScanCellSize; ++k) {
      const Ints x = columns + (kScanCellSize * j + k);
      masks[k] = ((x >= 0) & (x < band.width)) ? zero + 1 : zero;
    }
    // The indices are [total, the lower cells' part][total, the right cells' part][bin].
    Floats sums[2][2][kScanBinCount] = {};
    for (int r = band.first_row; r < band.last_row; ++r) {
      const uint8_t* row = band.rows[r + 1] + kScanCellSize * j - kScanCellSize / 2;
      const Ints left = load_words(row - 1), right = load_words(row + 1);
      const Ints above = load_words(band.rows[r] + kScanCellSize * j - kScanCellSize / 2);
      const Ints below = load_words(band.rows[r + 2] + kScanCellSize * j - kScanCellSize / 2);
      Floats total[kScanBinCount] = {}, right_part[kScanBinCount] = {};
      CUSVM_UNROLL
      for (int k = 0; k < kScanCellSize; ++k) {
        const Floats gx = extract_byte(right, k) - extract_byte(left, k);
        const Floats gy = (extract_byte(below, k) - extract_byte(above, k)) * masks[k];
        const Floats cutoff = cutoff_cosine * compute_sqrt(gx * gx + gy * gy);
        const Floats projections[] = {gx, kDiagonal * (gx + gy), gy, kDiagonal * (gy - gx)};
        CUSVM_UNROLL
        for (int b = 0; b < kScanBinCount; ++b) {
          const Floats votes = maximum(Floats(Ints(projections[b]) & INT32_MAX) - cutoff, zero);
          total[b] = k ? total[b] + votes : votes;
          right_part[b] += votes * ((k + 0.5f) / kScanCellSize);
        }
      }
      const float y_weight = (r + 0.5f) / kScanCellSize;
      CUSVM_UNROLL
      for (int b = 0; b < kScanBinCount; ++b) {
        sums[0][0][b] += total[b], sums[1][0][b] += total[b] * y_weight;
        sums[0][1][b] += right_part[b], sums[1][1][b] += right_part[b] * y_weight;
      }
    }
    CUSVM_UNROLL
    for (int b = 0; b < kScanBinCount; ++b) {
      CUSVM_UNROLL
      for (int part = 0; part < 2; ++part) {
        const int64_t offset = (2 * b + part) * stride + j;
        store(upper + offset, load(upper + offset) + (sums[0][part][b] - sums[1][part][b]));
        store(lower + offset, sums[1][part][b]);
      }
    }
  }
}

void sum_cells(const Hog& hog, const float* partial_sums, int column_count, int64_t stride,
               float* cells) {
  float* const energy = cells + kScanBinCount * stride + 1;
  for (int x = 0; x < column_count; x += kCellsPerVector) {
    Floats total{};
    for (int b = 0; b < kScanBinCount; ++b) {
      const float* band_total = partial_sums + 2 * b * stride + x;
      const float* right_part = band_total + stride;
      const Floats votes =
          hog.vote_scale * (load(right_part) + (load(band_total + 1) - load(right_part + 1)));
      store(cells + b * stride + x, maximum(votes, Floats{}));
      total += maximum(votes, Floats{});
    }
    store(energy + x, total);
  }
  energy[-1] = energy[0];
  energy[column_count] = energy[column_count - 1];
}

void write_channels(const Hog& hog, const float* const cells[3], const uint8_t* colour,
                    int column_count, int64_t stride, int32_t* __restrict words) {
  int32_t* const colours = words + stride;
  for (int x = 0; x + 1 < column_count; ++x) __builtin_memcpy(colours + x, colour + 3 * x, 4);
  __builtin_memcpy(colours + column_count - 1, colour + 3 * (column_count - 1), 3);
  for (int x = 0; x < column_count; x += kCellsPerVector) {
    Floats local_energy{}, squares[kScanChannelCount];
    for (int r = 0; r < 3; ++r) {
      const float* energy = cells[r] + kScanBinCount * stride + x;
      local_energy += load(energy) + load(energy + 1) + load(energy + 2);
    }
    const Floats scale = 1 / (hog.local_weight / 9 * local_energy + hog.epsilon);
    for (int b = 0; b < kScanBinCount; ++b) squares[b] = load(cells[1] + b * stride + x) * scale;
    const Ints bgr = load(colours + x);
    compute_squared_channels(load(cells[1] + kScanBinCount * stride + 1 + x), extract_byte(bgr, 0),
                             extract_byte(bgr, 1), extract_byte(bgr, 2), squares + kScanBinCount);
    Ints packed[kChannelWords] = {};
    CUSVM_UNROLL
    for (int c = 0; c < kScanChannelCount; ++c) {
      const Floats levels = compute_sqrt(squares[c]) * (1 / kChannelScale);
      packed[c / 4] |= round_to_ints(minimum(levels, broadcast<float>(kMaxQuantizedLevel)))
                       << 8 * (c % 4);
    }
    for (int w = 0; w < kChannelWords; ++w) store(words + w * stride + x, packed[w]);
  }
}

// Computes several output rows at a time, so that each load of channels serves several weights.
void correlate(const QuantizedChannels& channels, const QuantizedFilterView& filter,
               float* scores) {
  constexpr int kRows = kRegisterCount / 4;
  constexpr int kWeightRows = 4;
  static_assert(kRows <= kMaxScanRows);
  const int64_t stride = channels.stride, row_stride = kChannelWords * stride;
  const Size size = filter.size, out = filter.output_size;
  for (int y = 0; y < out.height; y += kRows) {
    for (int x = 0; x < out.width; x += kCellsPerVector) {
      Ints sums[kRows] = {};
      for (int first = 0; first < size.height; first += kWeightRows) {
        const int count = minimum(kWeightRows, size.height - first);
        dispatch_constant<kWeightRows>(count, [&]<int Count>() CUSVM_INLINE {
          const int32_t* corner = channels.words + (y + first) * row_stride + x;
          const int32_t* weights = filter.words + first * size.width * kChannelWords;
          for (int i = 0; i < size.width * kChannelWords; ++i) {
            const int32_t* column = corner + i % kChannelWords * stride + i / kChannelWords;
            Ints values[kRows + Count - 1];
            CUSVM_UNROLL
            for (int r = 0; r < kRows + Count - 1; ++r) values[r] = load(column + r * row_stride);
            CUSVM_UNROLL
            for (int w = 0; w < Count; ++w) {
              const Ints weight = broadcast(weights[w * size.width * kChannelWords + i]);
              CUSVM_UNROLL
              for (int r = 0; r < kRows; ++r)
                sums[r] = add_dot_products(sums[r], values[r + w], weight);
            }
          }
        });
      }
      CUSVM_UNROLL
      for (int r = 0; r < kRows; ++r)
        store(scores + (y + r) * stride + x, to_floats(sums[r]) * filter.scale + filter.bias);
    }
  }
}

int find_above(const float* scores, int count, float min_score, int32_t* indices) {
  int match_count = 0;
  for (int x = 0; x < count; x += kCellsPerVector) {
    if (!(reduce_max<float>(load(scores + x))[0] > min_score)) continue;
    for (int i = x; i < minimum(x + kCellsPerVector, count); ++i) {
      indices[match_count] = i;
      match_count += scores[i] > min_score;
    }
  }
  return match_count;
}

}  // namespace
}  // namespace cusvm::cpu
