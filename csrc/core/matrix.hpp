// The engine's copy of the rows, scaled, shifted and rounded to the working precision T.
#pragma once

#include <optional>

#include "core/buffer.hpp"
#include "core/layout.hpp"
#include "core/matrix_view.hpp"
#include "core/thread_pool.hpp"

namespace cusvm {

// Returns the contribution of x to its row's Norm. For a radial kernel it is the distance from 0.
CUSVM_HOST_DEVICE double compute_norm_term(KernelType kernel_type, double x) {
  return has_custom_term(kernel_type) ? ::fabs(x) : x * x;
}

// Returns the contribution of x to its row's checksum: x times a pseudo-random weight of its
// column.
CUSVM_HOST_DEVICE double compute_checksum_term(int column, double x) {
  constexpr uint32_t kMultiplier = 2654435761;  // Knuth's multiplicative hash
  const uint32_t hash = uint32_t(column + 1) * kMultiplier;
  return x * int32_t((hash ^ hash >> 15) * kMultiplier);
}

// The Tanimoto kernel requires the norms of nonzero reference rows to be within 2^+-this.
template <class T>
inline constexpr int kMaxTanimotoExponent = kIsFloat32<T> ? 20 : 420;

// Returns the power of two by which a normalized kernel multiplies a row whose largest magnitude is
// `max_value`, so that its squares neither overflow nor underflow T. Cosine does not depend on a
// row's scale. Tanimoto does, so it scales only a row that is so far outside the range of the
// reference rows that its kernel values are below the roundoff either way.
template <class T>
CUSVM_HOST_DEVICE double compute_row_scale(KernelType kernel_type, double max_value) {
  constexpr int kExponentMargin = kIsFloat32<T> ? 30 : 60;
  constexpr int kMaxScaleExponent = 1023;  // keeps the scale of a subnormal row finite
  const int limit =
      kernel_type == KernelType::Cosine ? 0 : kMaxTanimotoExponent<T> + kExponentMargin;
  int exponent = 0;
  ::frexp(max_value, &exponent);
  const int scaled_exponent = maximum(minimum(exponent, limit), -limit);
  return ::ldexp(1.0, minimum(scaled_exponent - exponent, kMaxScaleExponent));
}

struct Norm {
  double dense, sparse;  // the sums of compute_norm_term() over the two parts of a row
  double checksum = 0;   // equal for duplicate rows; valid only for float32 reference rows
};

// Returns true if rows with these norms require Layout::uses_direct_sum.
template <class T>
bool needs_direct_sum(const Kernel& kernel, std::span<const Norm> norms);

template <class T>
CUSVM_HOST_DEVICE T compute_bias(const Kernel& kernel, bool uses_direct_sum, Norm norm) {
  const double total_norm = norm.dense + norm.sparse;
  if (kernel.type == KernelType::Tanimoto) return T(total_norm);
  if (kernel.type == KernelType::Cosine) return total_norm == 0 ? 0 : T(1 / ::sqrt(total_norm));
  return is_radial(kernel.type) ? T(-0.5 * (norm.sparse + (uses_direct_sum ? 0 : norm.dense))) : 0;
}

template <class T>
struct Matrix {
  int row_count = 0;
  int width = 0;         // the number of dense columns
  int column_count = 0;  // of the input; the upper bound of Entry::column
  bool uses_direct_sum = false;
  Buffer<T> dense;
  std::vector<int64_t> entry_start;
  Buffer<Entry<T>> entries;
  std::vector<Norm> norms;
  std::vector<T> bias;
  // Set by borrow(). The only other valid members are then `row_count` and `norms`.
  std::optional<RowSelection> borrowed;

  // Replaces the contents. Throws NonFiniteError.
  void encode(const RowSelection& source, const Layout& layout, const Kernel& kernel,
              ThreadPool& pool);

  // Encodes the reference rows, against which all kernel values are computed. Returns the layout
  // that was chosen for them.
  Layout encode_reference(const RowSelection& source, const Kernel& kernel,
                          SparsityThresholds sparsity, ThreadPool& pool) {
    return encode_reference(source, Layout::from_rows(source, kernel, sparsity), kernel, pool);
  }
  // This overload starts from `layout`, and may make more of its columns dense.
  Layout encode_reference(const RowSelection& source, Layout layout, const Kernel& kernel,
                          ThreadPool& pool);

  // References a precomputed kernel matrix without copying it, because it is large and most of its
  // values are never read.
  void borrow(const RowSelection& source);

  MatrixView<T> view() const {
    return {dense.data(),   width,       entries.empty() ? nullptr : entry_start.data(),
            entries.data(), bias.data(), uses_direct_sum};
  }

  double entries_per_row() const { return double(entries.size()) / std::max(row_count, 1); }

 private:
  void set_checksums(ThreadPool& pool);
  void set_bias(const Layout& layout, const Kernel& kernel);
};

}  // namespace cusvm
