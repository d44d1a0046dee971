// The storage format of each column. It depends on the values and not on their container, so dense
// and sparse input give the same model.
#pragma once

#include <utility>
#include <vector>

#include "core/input.hpp"
#include "core/kernel.hpp"

namespace cusvm {

// The thresholds at which sparse storage is faster on a device.
struct SparsityThresholds {
  // A column is dense if at least this fraction of its values differ from its shift.
  double min_dense_fraction;
  // With fewer sparse columns, a pass over them costs more than it saves, so all are dense.
  int min_sparse_columns;
};

inline constexpr SparsityThresholds kAllDense{0, 0};

struct Layout {
  static constexpr int kSparse = -1;

  // The value that is subtracted from each column. RBF and Laplacian kernels depend only on
  // differences, so they use the median: it keeps the norms small, and makes a mostly constant
  // column mostly zero.
  std::vector<double> shift;
  std::vector<int> dense_index;  // each column's index in the dense part, or kSparse
  std::vector<int> dense_columns;
  std::vector<int> sparse_columns;
  // The columns that must be encoded even where a sparse row stores no value.
  std::vector<int> dense_or_shifted_columns;

  // True if the dense part sums the kernel's column terms instead of products. RBF does so if
  // |x|^2 + |z|^2 - 2 x.z would lose too many digits to cancellation.
  bool uses_direct_sum = false;

  // Returns the indices of the rows that from_rows() examines.
  static std::vector<int64_t> sample_rows(const RowSelection& rows);

  // Chooses the layout from a sample of `rows`. For a precomputed kernel, it keeps the columns that
  // correspond to `rows`.
  static Layout from_rows(const RowSelection& rows, const Kernel& kernel,
                          SparsityThresholds sparsity);

  // Stores only `columns`, densely and in the given order. Precomputed kernels use this layout.
  static Layout from_columns(int column_count, Indices columns);

  void make_dense(Indices columns);

  // If T is float64 and the dense part is summed directly, a shift can only lose digits: all of
  // them if the median is a fill value such as 1e20. Then sets the shifts of the dense columns to
  // 0. Returns true if the rows must be encoded again.
  template <class T>
  bool remove_lossy_shifts() {
    if (kIsFloat32<T> || !uses_direct_sum) return false;
    bool has_changed = false;
    for (int c : dense_columns) has_changed |= std::exchange(shift[c], 0) != 0;
    return has_changed;
  }
};

}  // namespace cusvm
