// Scanning on the CPU. Channels and weights are quantized to 8 bits, which changes a score by about
// 0.03. That is acceptable, because the scan only proposes candidates for later stages.
#include <algorithm>
#include <cmath>

#include "core/buffer.hpp"
#include "vision/cpu.hpp"
#include "vision/cpu_loops.hpp"

namespace cusvm::cpu {
namespace {

// Computes a level's channels one row of cells at a time, and reuses its buffers between levels.
class ChannelExtractor {
 public:
  ChannelExtractor(const VisionOps& ops, const Hog& hog) : ops_(ops), hog_(hog) {}

  QuantizedChannels extract(const PyramidLevel& level) {
    const Size cells = level.grey.size.to_cells(kScanCellSize);
    stride_ = round_up(cells.width + 2, kMaxScanLanes) + kMaxScanLanes;
    const int64_t row_words = kChannelWords * stride_;
    words_.assign((cells.height + kMaxScanRows) * row_words, 0);
    partial_sums_.assign(2 * kPartialSumRows * stride_, 0);
    cells_.assign(3 * kCellRows * stride_, 0);
    pixels_.assign(kBandRows * kScanCellSize * stride_, 0);
    const auto write_row = [&](int y) {
      const float* cell_rows[] = {get_cells(std::max(y - 1, 0)), get_cells(y),
                                  get_cells(std::min(y + 1, cells.height - 1))};
      ops_.write_channels(hog_, cell_rows, level.colour + int64_t{3} * y * cells.width, cells.width,
                          stride_, &words_[y * row_words]);
    };
    // Band y lies between the centres of cell rows y - 1 and y, and completes row y - 1.
    for (int y = 0; y <= cells.height; ++y) {
      ops_.accumulate_band_votes(hog_, copy_band(level.grey, y), stride_, get_partial_sums(y + 1),
                                 get_partial_sums(y));
      if (y > 0)
        ops_.sum_cells(hog_, get_partial_sums(y + 1), cells.width, stride_, get_cells(y - 1));
      if (y > 1) write_row(y - 2);
    }
    write_row(cells.height - 1);
    return {words_.data(), stride_};
  }

 private:
  static constexpr int kPartialSumRows = 2 * kScanBinCount;
  static constexpr int kCellRows = kScanBinCount + 1;

  float* get_partial_sums(int y) { return &partial_sums_[y % 2 * kPartialSumRows * stride_]; }
  float* get_cells(int y) { return &cells_[y % 3 * kCellRows * stride_]; }

  // Copies the pixel rows of band `y`, with their ends replicated.
  Band copy_band(const GreyImage& image, int y) {
    const auto [width, height] = image.size;
    const int top = y * kScanCellSize - kScanCellSize / 2;
    Band band{{}, width, std::max(-top, 0), std::min(height - top, kScanCellSize)};
    for (int r = 0; r < kBandRows; ++r) {
      const uint8_t* source =
          image.pixels + int64_t(std::clamp(top + r - 1, 0, height - 1)) * width;
      uint8_t* row = &pixels_[r * kScanCellSize * stride_ + kScanCellSize];
      std::fill_n(row - kScanCellSize, kScanCellSize, source[0]);
      std::fill_n(std::copy_n(source, width, row), kScanCellSize, source[width - 1]);
      band.rows[r] = row;
    }
    return band;
  }

  const VisionOps& ops_;
  const Hog hog_;
  int64_t stride_ = 0;
  Buffer<uint8_t> pixels_;
  Buffer<float> partial_sums_, cells_;
  Buffer<int32_t> words_;
};

struct QuantizedFilter {
  std::vector<int32_t> words;
  float scale;

  explicit QuantizedFilter(const ScanFilter& filter) : words(filter.size.area() * kChannelWords) {
    const std::span weights(filter.weights, filter.size.area() * kScanChannelCount);
    float max_abs = 1e-30f;
    for (float weight : weights) max_abs = std::max(max_abs, std::abs(weight));
    scale = max_abs / kMaxQuantizedLevel;
    std::ranges::transform(weights, reinterpret_cast<int8_t*>(words.data()),
                           [&](float weight) { return int8_t(std::lrint(weight / scale)); });
  }
};

// Returns the first of the two source pixels around output pixel `index`, and the fixed-point
// weight of the second.
std::pair<int, int> get_interpolation(int index, int count, int source_count) {
  const double position =
      std::clamp((index + 0.5) * source_count / count - 0.5, 0.0, source_count - 1.0);
  const int first = std::min(int(position), source_count - 2);
  return {first, int((position - first) * kWeightScale + 0.5)};
}

}  // namespace

void resize_image(const Device& device, const GreyImage& source, Size size, uint8_t* out) {
  const Size source_size = source.size;
  std::vector<InterpolationGroup> groups(ceil_div(size.width, kInterpolationGroupSize));
  for (int x = 0; x < size.width; ++x) {
    const auto [left, x_weight] = get_interpolation(x, size.width, source_size.width);
    InterpolationGroup& group = groups[x / kInterpolationGroupSize];
    const int i = 2 * (x % kInterpolationGroupSize);
    if (i == 0) group.first = left;
    group.indices[i] = left - group.first;
    group.indices[i + 1] = group.indices[i] + 1;
    group.weights[i] = kWeightScale - x_weight;
    group.weights[i + 1] = x_weight;
  }
  const VisionOps& ops = get_vision_ops(device);
  std::vector<uint8_t> row(source_size.width + 2 * kInterpolationGroupSize),
      resized(groups.size() * kInterpolationGroupSize);
  for (int y = 0; y < size.height; ++y) {
    const auto [top, y_weight] = get_interpolation(y, size.height, source_size.height);
    const uint8_t* above = source.pixels + int64_t(top) * source_size.width;
    ops.resize_row(above, above + source_size.width, y_weight, source_size.width, row.data(),
                   groups.data(), int(groups.size()), resized.data());
    out = std::copy_n(resized.data(), size.width, out);
  }
}

std::vector<float> compute_channels(const Device& device, const Hog& hog,
                                    const PyramidLevel& level) {
  const Size cells = level.grey.size.to_cells(kScanCellSize);
  ChannelExtractor extractor(get_vision_ops(device), hog);
  const auto [words, stride] = extractor.extract(level);
  std::vector<float> values(cells.area() * kScanChannelCount);
  float* out = values.data();
  for (int y = 0; y < cells.height; ++y) {
    for (int x = 0; x < cells.width; ++x) {
      for (int c = 0; c < kScanChannelCount; ++c) {
        const int32_t word = words[(y * kChannelWords + c / 4) * stride + x];
        *out++ = kChannelScale * float(word >> 8 * (c % 4) & 255);
      }
    }
  }
  return values;
}

std::vector<Peak> scan_levels(const Device& device, const Hog& hog,
                              std::span<const PyramidLevel> levels,
                              std::span<const ScanFilter> filters, float min_score) {
  const VisionOps& ops = get_vision_ops(device);
  const std::vector<QuantizedFilter> quantized_filters(filters.begin(), filters.end());
  ChannelExtractor extractor(ops, hog);
  Buffer<float> scores;
  Buffer<int32_t> indices;
  std::vector<Peak> peaks;
  for (int l = 0; l < int(levels.size()); ++l) {
    const Size cells = levels[l].grey.size.to_cells(kScanCellSize);
    const QuantizedChannels channels = extractor.extract(levels[l]);
    scores.resize((cells.height + kMaxScanRows) * channels.stride);
    indices.resize(channels.stride);
    for (int f = 0; f < int(filters.size()); ++f) {
      const ScanFilter& filter = filters[f];
      const Size output_size = filter.get_output_size(cells);
      const float scale = quantized_filters[f].scale * kChannelScale;
      ops.correlate(
          channels,
          {quantized_filters[f].words.data(), filter.size, output_size, scale, filter.bias},
          scores.data());
      for (int y = 0; y < output_size.height; ++y) {
        const float* row = &scores[y * channels.stride];
        const int count = ops.find_above(row, output_size.width, min_score, indices.data());
        for (int x : std::span(indices.data(), count)) {
          if (is_peak(scores.data(), output_size, channels.stride, x, y))
            peaks.push_back({row[x], float(l), float(f), float(x), float(y)});
        }
      }
    }
  }
  return peaks;
}

}  // namespace cusvm::cpu
