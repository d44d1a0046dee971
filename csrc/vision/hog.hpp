// Histograms of oriented gradients (Dalal and Triggs, 2005), as both devices compute them.
//
// A pixel's gradient is a central difference. It votes for the bins near its direction, and its
// votes are distributed bilinearly among the four nearest cells. A feature is the square root of a
// cell's mean vote divided by the energy (the summed votes) around it.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "core/host_device.hpp"

namespace cusvm {

inline constexpr int kMaxBinCount = 64;

struct Hog {
  int bin_count, cell_size;
  bool is_signed;  // whether opposite directions differ
  // The divisor is local_weight * (the mean energy of 3 by 3 cells) + global_weight * (the mean
  // energy of all cells) + epsilon.
  float local_weight, global_weight, epsilon;
  float cosine[kMaxBinCount] = {};
  float sine[kMaxBinCount] = {};
  // The cosine of the bin spacing, the angle at which a vote falls to zero.
  float cutoff_cosine = 0;
  // Converts a cell's summed votes to a mean, which is 1 for unit gradients in a bin's direction.
  float vote_scale = 0;

  void set_directions() {
    const double spacing = (is_signed ? 2 : 1) * std::numbers::pi / bin_count;
    for (int b = 0; b < bin_count; ++b) {
      cosine[b] = float(std::cos(b * spacing));
      sine[b] = float(std::sin(b * spacing));
    }
    cutoff_cosine = float(std::cos(minimum(spacing, std::numbers::pi)));
    vote_scale = 1 / ((1 - cutoff_cosine) * cell_size * cell_size);
  }

  // The pixels between the centres of cells j - 1 and j start at j * cell_size - lead_width(). The
  // k-th of them has the weight get_weight(k) in cell j, and the remainder in cell j - 1.
  CUSVM_HOST_DEVICE int lead_width() const { return (cell_size + 1) / 2; }
  CUSVM_HOST_DEVICE float get_weight(int k) const {
    return (k + (cell_size % 2 ? 0.0f : 0.5f)) / cell_size;
  }

  CUSVM_HOST_DEVICE float compute_divisor(float local_energy, float global_energy) const {
    return local_weight * local_energy + global_weight * global_energy + epsilon;
  }
};

// Returns max(|g| (cos(angle) - cutoff_cosine), 0), which needs no arctangent. `cutoff` is
// cutoff_cosine |g|. V may be a SIMD vector.
template <bool Signed, class V>
CUSVM_HOST_DEVICE V compute_vote(V cosine, V sine, float gx, float gy, float cutoff, V zero) {
  const V projection = cosine * gx + sine * gy;
  return maximum((Signed ? projection : absolute(projection)) - cutoff, zero);
}

// Returns the mean of the 3 by 3 energies around cell (x, y), with the border replicated.
CUSVM_HOST_DEVICE float compute_local_energy(const float* energy, int column_count, int row_count,
                                             int x, int y) {
  const int left = maximum(x - 1, 0), right = minimum(x + 1, column_count - 1);
  float sum = 0;
  for (int dy = -1; dy <= 1; ++dy) {
    const float* row = energy + int64_t(minimum(maximum(y + dy, 0), row_count - 1)) * column_count;
    sum += row[left] + row[x] + row[right];
  }
  return sum * (1.0f / 9);
}

}  // namespace cusvm
