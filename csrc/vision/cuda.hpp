// HOG and scanning on the GPU; see vision/cpu.hpp. Host compilers can include this.
#pragma once

#include <memory>

#include "cuda/device.hpp"
#include "vision/scan.hpp"

namespace cusvm::cuda {

// `features` is device memory if `images` is, and otherwise host memory.
void compute_image_hogs(const Device& device, const Hog& hog, const Input& images, Size size,
                        float* features, ThreadPool& pool);

// Keeps a copy of the image pyramids on the GPU.
class ImageBatch {
 public:
  ImageBatch(const Device& device, Pyramids pyramids);
  ~ImageBatch();

  const Pyramids& pyramids() const { return pyramids_; }
  void compute_hog(const Hog& hog, std::span<const Window> windows, Size size, float* features,
                   ThreadPool& pool) const;

 private:
  struct DeviceImages;

  const int device_id_;
  const Pyramids pyramids_;
  std::unique_ptr<const DeviceImages> device_images_;
};

std::vector<Peak> scan_levels(const Device& device, const Hog& hog,
                              std::span<const PyramidLevel> levels,
                              std::span<const ScanFilter> filters, float min_score);

}  // namespace cusvm::cuda
