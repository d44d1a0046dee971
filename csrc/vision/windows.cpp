#include "vision/windows.hpp"

#include <cmath>

namespace cusvm {
namespace {

// Bilinear sampling aliases little while its step is at most this many pixels.
constexpr double kMaxStepPixels = 1.5;

double compute_distance(Point a, Point b) {
  return std::sqrt((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y));
}

// Returns the vector from the midpoint of side ad to that of side bc.
Point compute_axis(Point a, Point b, Point c, Point d) {
  return {(b.x + c.x - a.x - d.x) / 2, (b.y + c.y - a.y - d.y) / 2};
}

}  // namespace

Projection::Projection(const Quad& quad) {
  const auto [a, b, c, d] = quad.corner;
  const Point twist{a.x - b.x + c.x - d.x, a.y - b.y + c.y - d.y};
  const Point right_side{b.x - c.x, b.y - c.y}, bottom_side{d.x - c.x, d.y - c.y};
  const double area = right_side.x * bottom_side.y - right_side.y * bottom_side.x;
  const double inverse = area != 0 ? 1 / area : 0;
  const double g = (twist.x * bottom_side.y - twist.y * bottom_side.x) * inverse;
  const double h = (right_side.x * twist.y - right_side.y * twist.x) * inverse;
  const double rows[3][3] = {{b.x - a.x + g * b.x, d.x - a.x + h * d.x, a.x},
                             {b.y - a.y + g * b.y, d.y - a.y + h * d.y, a.y},
                             {g, h, 1}};
  for (int i = 0; i < 9; ++i) m[i / 3][i % 3] = rows[i / 3][i % 3];
}

Point Projection::operator()(Point p) const {
  const auto row = [&](int r) { return m[r][0] * p.x + m[r][1] * p.y + m[r][2]; };
  // The lower bound maps a point beyond the horizon to a distant one.
  const double depth = maximum(row(2), 1e-3);
  return {row(0) / depth, row(1) / depth};
}

Quad project_quad(const Quad& quad, Quad corners) {
  const Projection projection(quad);
  for (Point& corner : corners.corner) corner = projection(corner);
  return corners;
}

bool is_plausible(const Quad& quad) {
  constexpr double kMinWidthPixels = 16;
  constexpr double kMinAspectRatio = 1.0 / 9;  // height / width
  constexpr double kMaxAspectRatio = 1.2;
  const auto [a, b, c, d] = quad.corner;
  const Point x_axis = compute_axis(a, b, c, d), y_axis = compute_axis(a, d, c, b);
  const double area = x_axis.x * y_axis.y - x_axis.y * y_axis.x;
  const double width = compute_distance(x_axis, {});
  return width > kMinWidthPixels && area > kMinAspectRatio * width * width &&
         area < kMaxAspectRatio * width * width;
}

QuadPose::QuadPose(const Quad& quad) {
  const auto [a, b, c, d] = quad.corner;
  centre_ = {(a.x + b.x + c.x + d.x) / 4, (a.y + b.y + c.y + d.y) / 4};
  const Point side = compute_axis(a, b, c, d);
  width_ = maximum(compute_distance(side, {}), 1e-9);
  direction_ = {side.x / width_, side.y / width_};
}

bool QuadPose::is_near(const QuadPose& other, double max_distance_ratio,
                       double max_width_ratio) const {
  // An offset across a plate counts this many times as much as one along it.
  constexpr double kCrossAxisWeight = 2.5;
  const double x = other.centre_.x - centre_.x, y = other.centre_.y - centre_.y;
  const double along = x * direction_.x + y * direction_.y;
  const double across = y * direction_.x - x * direction_.y;
  const double max_width = maximum(width_, other.width_);
  return maximum(absolute(along), kCrossAxisWeight * absolute(across)) <
             max_distance_ratio * max_width &&
         max_width < max_width_ratio * minimum(width_, other.width_);
}

Window Pyramids::make_window(int pyramid_index, const Quad& quad, bool is_inverted,
                             Size size) const {
  const auto [a, b, c, d] = quad.corner;
  const double step =
      std::sqrt((compute_distance(a, b) + compute_distance(d, c)) *
                (compute_distance(a, d) + compute_distance(b, c)) / (4.0 * size.area()));
  Window window{first_image[pyramid_index], {}, is_inverted ? -1.0f : 1.0f};
  double scale = 1;
  for (; step * scale > kMaxStepPixels && window.image + 1 < first_image[pyramid_index + 1];
       scale /= 2)
    ++window.image;

  // A pixel's index is its centre's coordinate minus 0.5, in both the window and the image.
  const Projection p(quad);
  for (int r = 0; r < 3; ++r) {
    const auto get_element = [&](int k) {
      return r < 2 ? scale * p.m[r][k] - p.m[2][k] / 2 : p.m[2][k];
    };
    const double per_column = get_element(0) / size.width, per_row = get_element(1) / size.height;
    window.m[r][0] = float(per_column);
    window.m[r][1] = float(per_row);
    window.m[r][2] = float(get_element(2) + (per_column + per_row) / 2);
  }
  return window;
}

}  // namespace cusvm
