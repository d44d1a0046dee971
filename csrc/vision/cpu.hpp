// HOG and scanning on the CPU. Features are laid out as [image][cell row][cell column][bin].
#pragma once

#include "cpu/solver.hpp"
#include "vision/scan.hpp"

namespace cusvm::cpu {

// `images` holds one float32 image of `size` in each row.
void compute_image_hogs(const Device& device, const Hog& hog, const Input& images, Size size,
                        float* features, ThreadPool& pool);

// Image pyramids from which windows are sampled. The pixels are borrowed.
class ImageBatch {
 public:
  ImageBatch(const Device& device, Pyramids pyramids)
      : device_(device), pyramids_(std::move(pyramids)) {}

  const Pyramids& pyramids() const { return pyramids_; }
  void compute_hog(const Hog& hog, std::span<const Window> windows, Size size, float* features,
                   ThreadPool& pool) const;

 private:
  const Device device_;
  const Pyramids pyramids_;
};

// Resizes bilinearly. The result must be more than half as wide as `source`.
void resize_image(const Device& device, const GreyImage& source, Size size, uint8_t* out);

// Returns the filters' input for one level, as [cell row][cell column][channel].
std::vector<float> compute_channels(const Device& device, const Hog& hog,
                                    const PyramidLevel& level);

// Returns the local maxima above `min_score` of every filter on every level.
std::vector<Peak> scan_levels(const Device& device, const Hog& hog,
                              std::span<const PyramidLevel> levels,
                              std::span<const ScanFilter> filters, float min_score);

}  // namespace cusvm::cpu
