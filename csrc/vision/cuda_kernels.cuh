// The kernels of HOG and of scanning. Each thread writes its own output, so none needs a barrier.
#pragma once

#include "cuda/reduce.cuh"
#include "vision/scan.hpp"

namespace cusvm::cuda {

// A thread's coordinates in an array of shape [image][y][x][depth].
struct ThreadIndex {
  int64_t image;
  int x, y, k;

  __device__ ThreadIndex(Size size, int depth) {
    const int64_t cell_index = global_thread_index() / depth;
    image = cell_index / size.area();
    x = int(cell_index % size.width);
    y = int(cell_index / size.width % size.height);
    k = int(global_thread_index() % depth);
  }
};

// Resamples each window. `out` is [image_count][size.height][size.width].
static __global__ void sample_window(const GreyImage* images, const Window* windows,
                                     int image_count, Size size, float* out) {
  const ThreadIndex index(size, 1);
  if (index.image >= image_count) return;
  const Window& window = windows[index.image];
  const GreyImage image = images[window.image];
  const BilinearTap tap = window.get_tap(image.size, float(index.x), float(index.y));
  const uint8_t *top = image.pixels + tap.offset, *bottom = top + image.size.width;
  out[global_thread_index()] = window.sign * tap.interpolate(top[0], top[1], bottom[0], bottom[1]);
}

// Writes the mean votes as [image_count][cell row][cell column][bin], with one thread for each.
template <class Pixel>
__global__ void accumulate_votes(const Hog* device_hog, const Pixel* images, int image_count,
                                 Size size, float* votes) {
  const Hog& hog = *device_hog;
  const ThreadIndex index(size.to_cells(hog.cell_size), hog.bin_count);
  if (index.image >= image_count) return;
  const auto get_pixel = [&](int x, int y) {
    const int64_t row = index.image * size.height + minimum(maximum(y, 0), size.height - 1);
    return float(images[row * size.width + minimum(maximum(x, 0), size.width - 1)]);
  };
  const auto get_cell_weight = [&](int k) {
    return k < hog.cell_size ? hog.get_weight(k) : 1 - hog.get_weight(k - hog.cell_size);
  };
  const int left = index.x * hog.cell_size - hog.lead_width();
  const int top = index.y * hog.cell_size - hog.lead_width();
  const float cosine = hog.cosine[index.k], sine = hog.sine[index.k];
  float sum = 0;
  for (int y = maximum(top, 0); y < minimum(top + 2 * hog.cell_size, size.height); ++y) {
    for (int x = maximum(left, 0); x < minimum(left + 2 * hog.cell_size, size.width); ++x) {
      const float gx = get_pixel(x + 1, y) - get_pixel(x - 1, y);
      const float gy = get_pixel(x, y + 1) - get_pixel(x, y - 1);
      const float cutoff = hog.cutoff_cosine * ::sqrtf(gx * gx + gy * gy);
      sum += get_cell_weight(x - left) * get_cell_weight(y - top) *
             (hog.is_signed ? compute_vote<true>(cosine, sine, gx, gy, cutoff, 0.0f)
                            : compute_vote<false>(cosine, sine, gx, gy, cutoff, 0.0f));
    }
  }
  votes[global_thread_index()] = hog.vote_scale * sum;
}

static __global__ void sum_bins(const float* votes, int64_t cell_count, int bin_count,
                                float* energy) {
  if (global_thread_index() >= cell_count) return;
  float sum = 0;
  for (int b = 0; b < bin_count; ++b) sum += votes[global_thread_index() * bin_count + b];
  energy[global_thread_index()] = sum;
}

// Averages `energy`, which is [image_count][cell_count], with one warp per image.
static __global__ void compute_mean_energy(const float* energy, int image_count, int64_t cell_count,
                                           float* global_energy) {
  const int64_t image = global_thread_index() / kWarp;
  if (image >= image_count) return;
  double sum = 0;
  for (int64_t c = lane_index(); c < cell_count; c += kWarp) sum += energy[image * cell_count + c];
  sum = warp_reduce(sum, Sum{});
  if (lane_index() == 0) global_energy[image] = float(sum / cell_count);
}

// Writes hog->bin_count features per cell, or kScanChannelCount if `colour` is not null.
static __global__ void normalize_cells(const Hog* hog, const float* votes, const float* energy,
                                       const float* global_energy, const uint8_t* colour,
                                       int image_count, Size cells, float* features) {
  const ThreadIndex index(cells, 1);
  if (index.image >= image_count) return;
  const int64_t cell_index = global_thread_index();
  const float local_energy = compute_local_energy(energy + index.image * cells.area(), cells.width,
                                                  cells.height, index.x, index.y);
  const float divisor = hog->compute_divisor(local_energy, global_energy[index.image]);
  float* out = features + cell_index * (colour ? kScanChannelCount : hog->bin_count);
  for (int b = 0; b < hog->bin_count; ++b)
    out[b] = ::sqrtf(votes[cell_index * hog->bin_count + b] / divisor);
  if (!colour) return;
  const uint8_t* bgr = colour + 3 * cell_index;
  compute_squared_channels<float>(energy[cell_index], bgr[0], bgr[1], bgr[2], out + kScanBinCount);
  for (int c = kScanBinCount; c < kScanChannelCount; ++c) out[c] = ::sqrtf(out[c]);
}

static __global__ void correlate(const float* channels, Size cells, ScanFilter filter,
                                 float* scores) {
  const ThreadIndex index(filter.get_output_size(cells), 1);
  if (index.image > 0) return;
  const int length = filter.size.width * kScanChannelCount;
  float sum = filter.bias;
  for (int row = 0; row < filter.size.height; ++row) {
    const float* values =
        channels + (int64_t(index.y + row) * cells.width + index.x) * kScanChannelCount;
    for (int i = 0; i < length; ++i) sum += filter.weights[row * length + i] * values[i];
  }
  scores[global_thread_index()] = sum;
}

}  // namespace cusvm::cuda
