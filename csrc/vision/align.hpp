// Aligns quadrilaterals by a cascade of linear regressions on their HOG features, on either device.
#pragma once

#include <algorithm>
#include <numeric>

#include "core/buffer.hpp"
#include "core/thread_pool.hpp"
#include "vision/hog.hpp"
#include "vision/windows.hpp"

namespace cusvm {

inline constexpr int kQuadCoordinateCount = 8;
inline constexpr float kMaxCornerOffset = 0.7f;  // per stage, as a fraction of the side length

// Specifies a quadrilateral's features: the HOG of a window of `size` that includes `margin`.
struct WindowDescriptor {
  Size size;
  Hog hog;
  Point margin;  // on each side, as a fraction of the width and the height

  int64_t feature_count() const { return size.to_cells(hog.cell_size).area() * hog.bin_count; }

  Quad add_margin(const Quad& quad) const {
    const auto [x, y] = margin;
    return x || y ? project_quad(quad, {{{-x, -y}, {1 + x, -y}, {1 + x, 1 + y}, {-x, 1 + y}}})
                  : quad;
  }
};

// A quadrilateral in one pyramid of an ImageBatch.
struct InitialQuad {
  int pyramid_index;
  Quad quad;
  bool is_inverted;
};

// Writes `features` as [quadrilateral][descriptor.feature_count()].
template <class ImageBatch>
void compute_quad_hogs(const ImageBatch& batch, const WindowDescriptor& descriptor,
                       std::span<const InitialQuad> initial_quads, float* features,
                       ThreadPool& pool) {
  std::vector<Window> windows;
  for (const auto& [pyramid_index, quad, is_inverted] : initial_quads) {
    windows.push_back(batch.pyramids().make_window(pyramid_index, descriptor.add_margin(quad),
                                                   is_inverted, descriptor.size));
  }
  batch.compute_hog(descriptor.hog, windows, descriptor.size, features, pool);
}

// Moves the corners of `quad` by one linear regression. `weights` has the shape
// [features.size() + 1][kQuadCoordinateCount], and its last row is the intercept.
inline Quad apply_regression_step(const Quad& quad, std::span<const float> features,
                                  const float* weights) {
  float offsets[kQuadCoordinateCount];
  std::copy_n(weights + features.size() * kQuadCoordinateCount, kQuadCoordinateCount, offsets);
  for (float feature : features) {
#pragma omp simd
    for (int c = 0; c < kQuadCoordinateCount; ++c) offsets[c] += feature * weights[c];
    weights += kQuadCoordinateCount;
  }
  Quad corners{{{0, 0}, {1, 0}, {1, 1}, {0, 1}}};
  for (int k = 0; k < 4; ++k) {
    corners.corner[k].x += std::clamp(offsets[2 * k], -kMaxCornerOffset, kMaxCornerOffset);
    corners.corner[k].y += std::clamp(offsets[2 * k + 1], -kMaxCornerOffset, kMaxCornerOffset);
  }
  return project_quad(quad, corners);
}

struct AlignmentStage {
  WindowDescriptor descriptor;
  const float* weights;
  const float* rejector;  // null, or a linear classifier's weights and then its intercept

  bool accepts(std::span<const float> features, double score_offset) const {
    if (!rejector) return true;
    float score = rejector[features.size()];
#pragma omp simd reduction(+ : score)
    for (size_t f = 0; f < features.size(); ++f) score += features[f] * rejector[f];
    // Negated so that a NaN score passes: an infinite score_offset must accept every quadrilateral.
    return !(score + score_offset < 0);
  }
};

// Updates `initial_quads` in place, and removes each one whose rejector score plus its element of
// `score_offsets` is negative at some stage. Returns the original indices of those that remain.
template <class ImageBatch>
std::vector<int> align_quads(const ImageBatch& batch, std::span<const AlignmentStage> stages,
                             std::vector<InitialQuad>& initial_quads, const double* score_offsets,
                             ThreadPool& pool) {
  std::vector<int> indices(initial_quads.size());
  std::iota(indices.begin(), indices.end(), 0);
  Buffer<float> features;
  for (const AlignmentStage& stage : stages) {
    if (initial_quads.empty()) break;
    const size_t feature_count = stage.descriptor.feature_count();
    features.resize(initial_quads.size() * feature_count);
    compute_quad_hogs(batch, stage.descriptor, initial_quads, features.data(), pool);
    size_t kept_count = 0;
    for (size_t i = 0; i < initial_quads.size(); ++i) {
      const std::span<const float> quad_features(&features[i * feature_count], feature_count);
      if (!stage.accepts(quad_features, score_offsets[indices[i]])) continue;
      initial_quads[i].quad =
          apply_regression_step(initial_quads[i].quad, quad_features, stage.weights);
      initial_quads[kept_count] = initial_quads[i];
      indices[kept_count++] = indices[i];
    }
    initial_quads.resize(kept_count);
    indices.resize(kept_count);
  }
  return indices;
}

}  // namespace cusvm
