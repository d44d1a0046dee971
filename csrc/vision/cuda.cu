#include "cuda/memory.cuh"
#include "vision/cuda.hpp"
#include "vision/cuda_kernels.cuh"

namespace cusvm::cuda {
namespace {

// Images are processed in batches of about this many pixels or votes.
constexpr int64_t kBatchValueCount = int64_t{1} << 25;

class HogExtractor {
 public:
  explicit HogExtractor(const Hog& hog) : hog_(hog), device_hog_(std::span(&hog, 1)) {}

  int64_t get_feature_count(Size size) const {
    return size.to_cells(hog_.cell_size).area() * hog_.bin_count;
  }

  template <class Pixel>
  void compute_hog(const Pixel* images, int image_count, Size size, const uint8_t* colour,
                   float* features) {
    const Size cells = size.to_cells(hog_.cell_size);
    const int64_t cell_count = image_count * cells.area();
    votes_.resize(cell_count * hog_.bin_count);
    energy_.resize(cell_count);
    global_energy_.resize(image_count);
    launch(accumulate_votes<Pixel>, count_blocks(votes_.size()), kThreads, device_hog_.data(),
           images, image_count, size, votes_.data());
    launch(sum_bins, count_blocks(cell_count), kThreads, votes_.data(), cell_count, hog_.bin_count,
           energy_.data());
    launch(compute_mean_energy, count_blocks(int64_t(image_count) * kWarp), kThreads,
           energy_.data(), image_count, cells.area(), global_energy_.data());
    launch(normalize_cells, count_blocks(cell_count), kThreads, device_hog_.data(), votes_.data(),
           energy_.data(), global_energy_.data(), colour, image_count, cells, features);
  }

  // get_images(first, image_count) returns a device pointer to those images.
  template <class GetImages>
  void compute_in_batches(int64_t total_count, Size size, GetImages get_images, float* features,
                          bool is_device_output, ThreadPool& pool) {
    const int64_t batch_size =
        std::max<int64_t>(kBatchValueCount / std::max(size.area(), get_feature_count(size)), 1);
    DeviceBuffer<float> staging;
    for (int64_t first = 0; first < total_count; first += batch_size) {
      pool.throw_if_cancelled();
      const int image_count = int(std::min(batch_size, total_count - first));
      float* out = features + first * get_feature_count(size);
      staging.resize(is_device_output ? 0 : image_count * get_feature_count(size));
      compute_hog(get_images(first, image_count), image_count, size, nullptr,
                  is_device_output ? out : staging.data());
      download(out, staging.data(), staging.size());
    }
    synchronize_stream();
  }

 private:
  const Hog hog_;
  const DeviceBuffer<Hog> device_hog_;
  DeviceBuffer<float> votes_, energy_, global_energy_;
};

}  // namespace

void compute_image_hogs(const Device& device, const Hog& hog, const Input& images, Size size,
                        float* features, ThreadPool& pool) {
  const DeviceGuard guard(device.id);
  DeviceBuffer<float> uploaded;
  const auto get_images = [&](int64_t first, int image_count) -> const float* {
    const float* pixels = static_cast<const float*>(images.values) + first * size.area();
    if (images.is_on_device) return pixels;
    uploaded.assign({pixels, size_t(image_count * size.area())}, &pool);
    return uploaded.data();
  };
  HogExtractor(hog).compute_in_batches(images.row_count, size, get_images, features,
                                       images.is_on_device, pool);
}

struct ImageBatch::DeviceImages {
  DeviceBuffer<uint8_t> pixels;
  DeviceBuffer<GreyImage> images;

  explicit DeviceImages(std::vector<GreyImage> host_images) {
    int64_t pixel_count = 0;
    for (const GreyImage& image : host_images) pixel_count += image.size.area();
    pixels.resize(pixel_count);
    uint8_t* next = pixels.data();
    for (GreyImage& image : host_images) {
      upload(next, std::exchange(image.pixels, next), image.size.area());
      next += image.size.area();
    }
    images.assign(host_images);
    synchronize_stream();  // other threads read it from their own streams
  }
};

ImageBatch::ImageBatch(const Device& device, Pyramids pyramids)
    : device_id_(device.id), pyramids_(std::move(pyramids)) {
  const DeviceGuard guard(device_id_);
  device_images_ = std::make_unique<DeviceImages>(pyramids_.images);
}

ImageBatch::~ImageBatch() = default;

void ImageBatch::compute_hog(const Hog& hog, std::span<const Window> windows, Size size,
                             float* features, ThreadPool& pool) const {
  const DeviceGuard guard(device_id_);
  const DeviceBuffer<Window> device_windows(windows);
  DeviceBuffer<float> pixels;
  const auto get_images = [&](int64_t first, int image_count) -> const float* {
    pixels.resize(image_count * size.area());
    launch(sample_window, count_blocks(pixels.size()), kThreads, device_images_->images.data(),
           device_windows.data() + first, image_count, size, pixels.data());
    return pixels.data();
  };
  HogExtractor(hog).compute_in_batches(windows.size(), size, get_images, features, false, pool);
}

std::vector<Peak> scan_levels(const Device& device, const Hog& hog,
                              std::span<const PyramidLevel> levels,
                              std::span<const ScanFilter> filters, float min_score) {
  const DeviceGuard guard(device.id);
  std::vector<DeviceBuffer<float>> weights(filters.size());
  for (size_t f = 0; f < filters.size(); ++f) {
    weights[f].assign({filters[f].weights, size_t(filters[f].size.area() * kScanChannelCount)});
  }
  // Calls function(level, filter, the score map's size, its offset in `scores`). Returns the total
  // number of scores.
  const auto for_each_score_map = [&](auto function) {
    int64_t offset = 0;
    for (int l = 0; l < int(levels.size()); ++l) {
      for (int f = 0; f < int(filters.size()); ++f) {
        const Size output_size =
            filters[f].get_output_size(levels[l].grey.size.to_cells(hog.cell_size));
        function(l, f, output_size, offset);
        offset += output_size.area();
      }
    }
    return offset;
  };
  DeviceBuffer<float> channels, scores(for_each_score_map([](auto...) {}));
  DeviceBuffer<uint8_t> grey, colour;
  HogExtractor extractor(hog);
  for_each_score_map([&](int l, int f, Size output_size, int64_t offset) {
    const Size size = levels[l].grey.size, cells = size.to_cells(hog.cell_size);
    if (f == 0) {
      grey.assign({levels[l].grey.pixels, size_t(size.area())});
      colour.assign({levels[l].colour, size_t(3 * cells.area())});
      channels.resize(cells.area() * kScanChannelCount);
      extractor.compute_hog<uint8_t>(grey.data(), 1, size, colour.data(), channels.data());
    }
    if (output_size.area() == 0) return;
    launch(correlate, count_blocks(output_size.area()), kThreads, channels.data(), cells,
           ScanFilter{weights[f].data(), filters[f].size, filters[f].bias}, scores.data() + offset);
  });
  const std::vector<float> host_scores = scores.to_host();
  std::vector<Peak> peaks;
  for_each_score_map([&](int l, int f, Size output_size, int64_t offset) {
    const float* score_map = host_scores.data() + offset;
    for (int y = 0; y < output_size.height; ++y) {
      for (int x = 0; x < output_size.width; ++x) {
        const float score = score_map[int64_t(y) * output_size.width + x];
        if (score > min_score && is_peak(score_map, output_size, output_size.width, x, y))
          peaks.push_back({score, float(l), float(f), float(x), float(y)});
      }
    }
  });
  return peaks;
}

}  // namespace cusvm::cuda
