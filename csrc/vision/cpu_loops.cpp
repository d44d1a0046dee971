// The hot loops of HOG. A SIMD vector holds one cell's bins or channels, not pixels.
#include "vision/cpu_loops.hpp"

#include "cpu/simd/vector.hpp"
#include "vision/cpu_scan_loops.hpp"

namespace cusvm::cpu {
namespace {

constexpr int kBinLanes = kLanes<float> < kBinPadding ? kLanes<float> : kBinPadding;
using Bins = VectorOf<float, kBinLanes>::type;
using UnalignedBins = VectorOf<float, kBinLanes>::unaligned;

// These return no reference, because Clang assumes that a reference is aligned, whatever its type.
CUSVM_INLINE inline Bins load_bins(const float* address) {
  return *reinterpret_cast<const UnalignedBins*>(address);
}

CUSVM_INLINE inline void add_bins(float* address, Bins addend) {
  *reinterpret_cast<UnalignedBins*>(address) = load_bins(address) + addend;
}

void sample_window(const Window& source_window, const GreyImage& source, Size size,
                   float* __restrict out) {
  const Window window = source_window;
  const GreyImage image = source;
  constexpr int kChunkSize = 160;
  for (int v = 0; v < size.height; ++v) {
    for (int first = 0; first < size.width; first += kChunkSize) {
      // Three passes, so that the first and the last are vectorised.
      const int count = minimum(kChunkSize, size.width - first);
      int offset[kChunkSize];
      float x_weight[kChunkSize], y_weight[kChunkSize];
      uint32_t pixels[kChunkSize];
      for (int u = 0; u < round_up(count, 8); ++u) {
        const BilinearTap tap = window.get_tap(image.size, float(first + u), float(v));
        offset[u] = tap.offset;
        x_weight[u] = tap.x_weight;
        y_weight[u] = tap.y_weight;
      }
      for (int u = 0; u < count; ++u) {
        const uint8_t *top = image.pixels + offset[u], *bottom = top + image.size.width;
        pixels[u] = uint16_t(top[0] | top[1] << 8) | uint32_t(uint16_t(bottom[0] | bottom[1] << 8))
                                                         << 16;
      }
      for (int u = 0; u < count; ++u) {
        const auto get_byte = [&](int i)
                                  CUSVM_INLINE { return float(int(pixels[u] >> 8 * i & 255)); };
        *out++ = window.sign * BilinearTap{0, x_weight[u], y_weight[u]}.interpolate(
                                   get_byte(0), get_byte(1), get_byte(2), get_byte(3));
      }
    }
  }
}

void compute_gradients(const float* image, Size size, int y, float cutoff_cosine,
                       float* __restrict gx, float* __restrict gy, float* __restrict cutoff) {
  const int last = size.width - 1;
  const float* row = image + int64_t(y) * size.width;
  const float* above = row - (y > 0) * size.width;
  const float* below = row + (y + 1 < size.height) * size.width;
  gx[0] = row[minimum(1, last)] - row[0];
  for (int x = 1; x < last; ++x) gx[x] = row[x + 1] - row[x - 1];
  gx[last] = row[last] - row[maximum(last - 1, 0)];
  for (int x = 0; x <= last; ++x) {
    gy[x] = below[x] - above[x];
    cutoff[x] = cutoff_cosine * __builtin_sqrtf(gx[x] * gx[x] + gy[x] * gy[x]);
  }
}

// Adds one pixel row's votes to the two rows of cells around it. CellSize is hog.cell_size, or 0 to
// read it at run time.
template <bool Signed, int CellSize>
void accumulate_row(const Hog& hog, int column_count, int stride, const float* gx, const float* gy,
                    const float* cutoff, float y_weight, float* upper, float* lower) {
  const int cell_size = CellSize ? CellSize : hog.cell_size;
  // GCC emits one max instruction only for a limit that is not a constant.
  const Bins zero = Bins{} + 0 * y_weight;
  float x_weights[CellSize + 1];
  for (int k = 0; k < CellSize; ++k) x_weights[k] = hog.get_weight(k);
  for (int b = 0; b < hog.bin_count; b += kBinLanes) {
    const Bins cosine = load_bins(hog.cosine + b), sine = load_bins(hog.sine + b);
    Bins carry{};
    for (int j = 0; j <= column_count; ++j) {
      Bins total{}, right_part{};
      CUSVM_UNROLL
      for (int k = 0; k < cell_size; ++k) {
        const int x = j * cell_size + k;
        const Bins votes = compute_vote<Signed>(cosine, sine, gx[x], gy[x], cutoff[x], zero);
        total = k ? total + votes : votes;
        right_part += votes * (CellSize ? x_weights[k] : hog.get_weight(k));
      }
      const Bins sum = carry + (total - right_part);
      carry = right_part;
      add_bins(upper + j * stride + b, sum * (1 - y_weight));
      add_bins(lower + j * stride + b, sum * y_weight);
    }
  }
}

void accumulate_votes(const Hog& hog, const float* image, Size size, float* rows, float* votes) {
  const Size cells = size.to_cells(hog.cell_size);
  const int stride = round_up(hog.bin_count, kBinPadding), length = size.width + 2 * hog.cell_size;
  const int64_t row_stride = int64_t(cells.width + 1) * stride;
  __builtin_memset(votes, 0, (cells.height + 2) * row_stride * sizeof(float));
  __builtin_memset(rows, 0, 3 * length * sizeof(float));
  float *gx = rows, *gy = gx + length, *cutoff = gy + length;
  const auto select_specialization = [&]<bool Signed>() {
    return hog.cell_size == 4   ? accumulate_row<Signed, 4>
           : hog.cell_size == 6 ? accumulate_row<Signed, 6>
                                : accumulate_row<Signed, 0>;
  };
  const auto accumulate = hog.is_signed ? select_specialization.template operator()<true>()
                                        : select_specialization.template operator()<false>();
  const int lead_width = hog.lead_width();
  for (int y = 0; y < minimum(size.height, (cells.height + 1) * hog.cell_size - lead_width); ++y) {
    compute_gradients(image, size, y, hog.cutoff_cosine, gx + lead_width, gy + lead_width,
                      cutoff + lead_width);
    float* upper = votes + (y + lead_width) / hog.cell_size * row_stride;
    accumulate(hog, cells.width, stride, gx, gy, cutoff,
               hog.get_weight((y + lead_width) % hog.cell_size), upper, upper + row_stride);
  }
}

void apply_sqrt(float* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = __builtin_sqrtf(maximum(values[i], 0.0f));
}

}  // namespace

extern constinit const VisionOps CUSVM_VISION_OPS{
    sample_window, accumulate_votes, apply_sqrt, resize_row, accumulate_band_votes,
    sum_cells,     write_channels,   correlate,  find_above};

}  // namespace cusvm::cpu
