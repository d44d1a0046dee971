#include "vision/cpu.hpp"

#include "core/buffer.hpp"
#include "vision/cpu_loops.hpp"

namespace cusvm::cpu {

const VisionOps& get_vision_ops([[maybe_unused]] const Device& device) {
#ifdef __x86_64__
  const std::string_view name = device.instructions.name;
  if (name == "avx512vnni") return avx512vnni_vision;
  if (name == "avx512") return avx512_vision;
  if (name == "avx2") return avx2_vision;
#endif
  return baseline_vision;
}

namespace {

// Computes HOG features with one thread's scratch space.
class HogExtractor {
 public:
  HogExtractor(const Device& device, const Hog& hog) : ops_(get_vision_ops(device)), hog_(hog) {}

  void compute_hog(const float* image, Size size, float* features) {
    resize_buffers(size);
    ops_.accumulate_votes(hog_, image, size, rows_.data(), votes_.data());
    normalize(features);
  }

 private:
  void resize_buffers(Size size) {
    cells_ = size.to_cells(hog_.cell_size);
    rows_.resize(3 * (size.width + 2 * size_t(hog_.cell_size)));
    votes_.resize(size_t(cells_.width + 1) * (cells_.height + 2) * stride_);
    energy_.resize(cells_.area());
  }

  // Calls function(x, y, cell index, the cell's votes).
  template <class Function>
  void for_each_cell(Function function) const {
    for (int y = 0; y < cells_.height; ++y) {
      const float* votes = &votes_[(size_t(y + 1) * (cells_.width + 1) + 1) * stride_];
      for (int x = 0; x < cells_.width; ++x)
        function(x, y, int64_t(y) * cells_.width + x, votes + x * stride_);
    }
  }

  void normalize(float* out) {
    const int bin_count = hog_.bin_count;
    double total = 0;
    for_each_cell([&](int, int, int64_t cell_index, const float* votes) {
      total += energy_[cell_index] =
          hog_.vote_scale * std::accumulate(votes, votes + bin_count, 0.0f);
    });
    const float global_energy = float(total / cells_.area());
    for_each_cell([&](int x, int y, int64_t cell_index, const float* votes) {
      const float local_energy =
          compute_local_energy(energy_.data(), cells_.width, cells_.height, x, y);
      const float scale = hog_.vote_scale / hog_.compute_divisor(local_energy, global_energy);
      for (int b = 0; b < bin_count; ++b) out[cell_index * bin_count + b] = votes[b] * scale;
    });
    ops_.apply_sqrt(out, cells_.area() * bin_count);
  }

  const VisionOps& ops_;
  const Hog hog_;
  const int stride_ = round_up(hog_.bin_count, kBinPadding);
  Size cells_{};
  Buffer<float> rows_, votes_, energy_;
};

double estimate_image_cycles(const Hog& hog, Size size) {
  return size.area() * (3 + hog.bin_count / 4.0);
}

}  // namespace

void compute_image_hogs(const Device& device, const Hog& hog, const Input& images, Size size,
                        float* features, ThreadPool& pool) {
  const int64_t feature_count = size.to_cells(hog.cell_size).area() * hog.bin_count;
  pool.parallel_for(
      images.row_count, estimate_image_cycles(hog, size), [&](int64_t begin, int64_t end) {
        HogExtractor extractor(device, hog);
        const float* pixels = static_cast<const float*>(images.values);
        for (int64_t i = begin; i < end; ++i)
          extractor.compute_hog(pixels + i * size.area(), size, features + i * feature_count);
      });
}

void ImageBatch::compute_hog(const Hog& hog, std::span<const Window> windows, Size size,
                             float* features, ThreadPool& pool) const {
  const int64_t feature_count = size.to_cells(hog.cell_size).area() * hog.bin_count;
  pool.parallel_for(windows.size(), 2 * estimate_image_cycles(hog, size),
                    [&](int64_t begin, int64_t end) {
                      HogExtractor extractor(device_, hog);
                      Buffer<float> pixels(size.area());
                      for (int64_t i = begin; i < end; ++i) {
                        get_vision_ops(device_).sample_window(
                            windows[i], pyramids_.images[windows[i].image], size, pixels.data());
                        extractor.compute_hog(pixels.data(), size, features + i * feature_count);
                      }
                    });
}

}  // namespace cusvm::cpu
