// Sliding-window detection with a linear classifier: its input channels, and its score's peaks.
#pragma once

#include "vision/hog.hpp"
#include "vision/windows.hpp"

namespace cusvm {

// A cell's channels are four unsigned HOG bins, its contrast, and its blue, yellow and green
// chroma.
inline constexpr int kScanBinCount = 4;
inline constexpr int kScanCellSize = 4;
inline constexpr int kScanChannelCount = 8;

// Writes the squares of the last four channels. The constants give them about the same spread as
// the HOG bins. V may be a SIMD vector.
template <class V>
CUSVM_HOST_DEVICE void compute_squared_channels(V energy, V blue, V green, V red, V* squares) {
  const V scale = 1.0f / (blue + green + red + 40.0f);  // the 40 suppresses noise in dark pixels
  squares[0] = energy / (energy + 30.0f);
  squares[1] = maximum(blue - red, V{}) * scale;
  squares[2] = maximum(minimum(red, green) - blue, V{}) * scale;
  squares[3] = maximum(green - red, V{}) * scale;
}

struct PyramidLevel {
  GreyImage grey;
  const uint8_t* colour;  // BGR, one pixel per cell
};

struct ScanFilter {
  const float* weights;  // [row][column][channel]
  Size size;             // in cells
  float bias;

  CUSVM_HOST_DEVICE Size get_output_size(Size cells) const {
    return {maximum(cells.width - size.width + 1, 0), maximum(cells.height - size.height + 1, 0)};
  }
};

struct Peak {
  float score, level, filter, x, y;  // all float, so that peaks form one NumPy array
};

// Returns whether (x, y) is a maximum of its 3 by 3 neighbourhood. Of equal scores, only the first
// in row-major order is.
inline bool is_peak(const float* scores, Size size, int64_t stride, int x, int y) {
  const float score = scores[y * stride + x];
  for (int v = maximum(y - 1, 0); v < minimum(y + 2, size.height); ++v) {
    for (int u = maximum(x - 1, 0); u < minimum(x + 2, size.width); ++u) {
      const float other = scores[v * stride + u];
      if (v < y || (v == y && u < x) ? score <= other : score < other) return false;
    }
  }
  return true;
}

}  // namespace cusvm
