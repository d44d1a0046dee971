// The hot loops of HOG and of scanning, compiled once for each instruction set.
#pragma once

#include "vision/scan.hpp"

namespace cusvm::cpu {

// A cell's votes are padded to a multiple of this many bins.
inline constexpr int kBinPadding = 8;

// A channel is quantized to a byte, in units of kChannelScale. Few values exceed the limit of 1.6.
inline constexpr int kMaxQuantizedLevel = 127;
inline constexpr float kChannelScale = 1.6f / kMaxQuantizedLevel;
inline constexpr int kChannelWords = kScanChannelCount / 4;
// The scan's loops process at most this many cells of a row, and this many rows, at once. They read
// and write whole vectors, so every array is padded by that much.
inline constexpr int kMaxScanLanes = 16;
inline constexpr int kMaxScanRows = 8;

// A band is the pixel rows between the centres of two rows of cells, plus one on each side.
inline constexpr int kBandRows = kScanCellSize + 2;
struct Band {
  const uint8_t* rows[kBandRows];  // each padded on the left by one cell
  int width;
  int first_row, last_row;  // the half-open range of inner rows that are in the image
};

// A group of consecutive pixels of a resized row. Each interpolates two of the
// 2 * kInterpolationGroupSize source pixels that start at `first`.
inline constexpr int kInterpolationGroupSize = 8;
inline constexpr int kWeightScale = 64;  // the fixed-point value of a weight of 1
struct InterpolationGroup {
  int first;
  uint8_t indices[2 * kInterpolationGroupSize], weights[2 * kInterpolationGroupSize];
};

struct QuantizedChannels {
  const int32_t* words;  // [cell row][word of four channels][cell column]
  int64_t stride;
};

struct QuantizedFilterView {
  const int32_t* words;  // [row][column][word of four signed weights]
  Size size, output_size;
  float scale, bias;  // score = scale * (the sum of products) + bias
};

struct VisionOps {
  void (*sample_window)(const Window&, const GreyImage&, Size, float* pixels);
  // `rows` is scratch space for 3 * (width + 2 * cell_size) values. `votes` has the shape
  // [cell rows + 2][cell columns + 1][padded bins], and the image's cells start at (1, 1).
  void (*accumulate_votes)(const Hog&, const float* image, Size, float* rows, float* votes);
  void (*apply_sqrt)(float* values, int64_t count);

  // `y_weight` is the weight of `below`. `row` is scratch space for
  // width + 2 * kInterpolationGroupSize bytes.
  void (*resize_row)(const uint8_t* above, const uint8_t* below, int y_weight, int width,
                     uint8_t* row, const InterpolationGroup* groups, int group_count, uint8_t* out);
  // Adds a band's votes to the partial sums `upper` of the cells above it, and initializes those of
  // the cells below. Partial sums have the shape [bin][2][stride]: all the votes between two cells'
  // centres, and then the right cell's part of them.
  void (*accumulate_band_votes)(const Hog&, const Band&, int64_t stride, float* upper,
                                float* lower);
  // `cells` has the shape [bins + 1][stride]. Its last row is the energy, with its ends replicated.
  void (*sum_cells)(const Hog&, const float* partial_sums, int column_count, int64_t stride,
                    float* cells);
  // Writes the quantized channels of the row `cells[1]`, whose neighbours are `cells[0]` and
  // `cells[2]`.
  void (*write_channels)(const Hog&, const float* const cells[3], const uint8_t* colour,
                         int column_count, int64_t stride, int32_t* words);
  // `scores` has the same stride as the channels.
  void (*correlate)(const QuantizedChannels&, const QuantizedFilterView&, float* scores);
  // Writes the indices of the scores above `min_score`, and returns their count.
  int (*find_above)(const float* scores, int count, float min_score, int32_t* indices);
};

extern const VisionOps baseline_vision, avx2_vision, avx512_vision, avx512vnni_vision;

struct Device;
const VisionOps& get_vision_ops(const Device& device);

}  // namespace cusvm::cpu
