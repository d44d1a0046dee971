// Quadrilaterals of an image, resampled to small axis-aligned windows.
// Pixel (0, 0) covers [0, 1] x [0, 1].
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/host_device.hpp"

namespace cusvm {

struct Size {
  int width, height;

  CUSVM_HOST_DEVICE int64_t area() const { return int64_t(width) * height; }
  CUSVM_HOST_DEVICE Size to_cells(int cell_size) const {
    return {width / cell_size, height / cell_size};
  }
};

struct GreyImage {
  const uint8_t* pixels;
  Size size;  // at least 2 by 2
};

struct Point {
  double x, y;
};

// The corners are in the order top left, top right, bottom right, bottom left.
struct Quad {
  Point corner[4];
};

// The projective map from the unit square to a quadrilateral (Heckbert, 1989).
struct Projection {
  double m[3][3];

  explicit Projection(const Quad& quad);
  Point operator()(Point p) const;
};

// Maps `corners` from the unit square into `quad`.
Quad project_quad(const Quad& quad, Quad corners);

// Returns whether `quad` has the width, aspect ratio and orientation of a plate seen from the
// front.
bool is_plausible(const Quad& quad);

// The centre, direction and width of a quadrilateral.
class QuadPose {
 public:
  explicit QuadPose(const Quad& quad);
  // `max_distance_ratio` limits the distance between the centres, relative to the greater width.
  // `max_width_ratio` limits the ratio of the two widths.
  bool is_near(const QuadPose& other, double max_distance_ratio, double max_width_ratio) const;

 private:
  Point centre_{}, direction_{};
  double width_;
};

// A bilinear sample: the offset of the top left of its four pixels, and the weights of the right
// column and the bottom row.
struct BilinearTap {
  int offset;
  float x_weight, y_weight;

  CUSVM_HOST_DEVICE float interpolate(float top_left, float top_right, float bottom_left,
                                      float bottom_right) const {
    const float top = top_left + (top_right - top_left) * x_weight;
    return top + (bottom_left + (bottom_right - bottom_left) * x_weight - top) * y_weight;
  }
};

struct Window {
  int image;
  float m[3][3];  // the homography from window to image pixel indices
  float sign;     // -1 inverts the intensities

  // Returns the sample for window pixel (u, v). Outside the image, the border is replicated.
  CUSVM_HOST_DEVICE BilinearTap get_tap(Size size, float u, float v) const {
    const float inverse_depth = 1 / (m[2][0] * u + (m[2][1] * v + m[2][2]));
    const float x = maximum((m[0][0] * u + (m[0][1] * v + m[0][2])) * inverse_depth, 0.0f);
    const float y = maximum((m[1][0] * u + (m[1][1] * v + m[1][2])) * inverse_depth, 0.0f);
    const float clamped_x = minimum(x, size.width - 1.0f);
    const float clamped_y = minimum(y, size.height - 1.0f);
    const int left = minimum(int(clamped_x), size.width - 2);
    const int top = minimum(int(clamped_y), size.height - 2);
    return {top * size.width + left, clamped_x - left, clamped_y - top};
  }
};

// Image pyramids, in which each level has half the size of the previous one.
struct Pyramids {
  std::vector<GreyImage> images;
  std::vector<int> first_image{0};  // each pyramid's offset in `images`, and then the total

  // Selects the level whose pixel size is nearest to the window's.
  Window make_window(int pyramid_index, const Quad& quad, bool is_inverted, Size size) const;
};

}  // namespace cusvm
