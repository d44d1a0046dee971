#include "core/layout.hpp"

#include <algorithm>

namespace cusvm {
namespace {

// Enough rows to estimate a column's density to a few percent. The estimate affects only speed.
constexpr int kSampleRowCount = 127;

// Returns the stride at which a column's median reads the sample. For a few wide rows, the medians
// of the whole sample would cost more than the kernel matrix.
size_t get_median_stride(const RowSelection& rows, size_t sample_size) {
  constexpr int kMinWideColumnCount = 256;
  constexpr int kRowsPerMedianValue = 16;
  constexpr int kMinMedianValueCount = 5;
  if (rows.input.column_count < kMinWideColumnCount) return 1;
  const int value_count = std::max(rows.row_count / kRowsPerMedianValue, kMinMedianValueCount);
  return std::max<size_t>(sample_size / value_count, 1);
}

// Sets the shift of each column to its median in `sample`, and its entry in `nonzero_counts` to the
// number of values that differ from the median. Columns that are mostly zero are skipped.
void centre_columns(const Input& input, const std::vector<int64_t>& sample, size_t median_stride,
                    std::vector<double>& shift, std::vector<int>& nonzero_counts) {
  const size_t sample_size = sample.size();
  std::vector<int> slot(input.column_count, -1);
  int slot_count = 0;
  for (int c = 0; c < input.column_count; ++c) {
    if (2 * size_t(nonzero_counts[c]) >= sample_size && nonzero_counts[c] > 0) {
      slot[c] = slot_count++;
    }
  }
  std::vector<double> values(slot_count * sample_size);
  for (size_t i = 0; i < sample_size; ++i) {
    input.for_each_value(sample[i], [&](int c, double x) {
      if (slot[c] >= 0) values[slot[c] * sample_size + i] = x;
    });
  }
  for (int c = 0; c < input.column_count; ++c) {
    if (slot[c] < 0) continue;
    double* column = &values[slot[c] * sample_size];
    size_t count = 0;
    for (size_t i = 0; i < sample_size; i += median_stride) std::swap(column[count++], column[i]);
    std::nth_element(column, column + count / 2, column + count);
    shift[c] = column[count / 2];
    nonzero_counts[c] = int(sample_size - std::count(column, column + sample_size, shift[c]));
  }
}

}  // namespace

std::vector<int64_t> Layout::sample_rows(const RowSelection& rows) {
  std::vector<int64_t> sample(std::min(rows.row_count, kSampleRowCount));
  for (size_t i = 0; i < sample.size(); ++i) {
    sample[i] = rows[int(i * rows.row_count / sample.size())];
  }
  return sample;
}

Layout Layout::from_rows(const RowSelection& rows, const Kernel& kernel,
                         SparsityThresholds sparsity) {
  const Input& input = rows.input;
  if (kernel.type == KernelType::Precomputed) {
    return from_columns(input.column_count, {rows.indices, size_t(rows.row_count)});
  }
  const std::vector<int64_t> sample = sample_rows(rows);
  std::vector<int> nonzero_counts(input.column_count);
  for (int64_t row : sample) {
    input.for_each_value(row, [&](int c, double x) {
      if (!std::isfinite(x)) throw NonFiniteError();
      nonzero_counts[c] += x != 0;
    });
  }
  Layout layout;
  layout.shift.resize(input.column_count);
  if (kernel.type == KernelType::Rbf || kernel.type == KernelType::Laplacian) {
    centre_columns(input, sample, get_median_stride(rows, sample.size()), layout.shift,
                   nonzero_counts);
  }

  const auto is_sparse = [&](int nonzero_count) {
    return nonzero_count < sparsity.min_dense_fraction * std::max<size_t>(sample.size(), 1);
  };
  const bool is_all_dense =
      std::ranges::count_if(nonzero_counts, is_sparse) < sparsity.min_sparse_columns;
  std::vector<int> dense_columns;
  for (int c = 0; c < input.column_count; ++c) {
    if (is_all_dense || !is_sparse(nonzero_counts[c])) dense_columns.push_back(c);
  }
  layout.dense_index.assign(input.column_count, kSparse);
  layout.make_dense(dense_columns);
  return layout;
}

Layout Layout::from_columns(int column_count, Indices columns) {
  Layout layout;
  layout.shift.resize(column_count);
  layout.dense_columns.assign(columns.begin(), columns.end());
  return layout;
}

void Layout::make_dense(Indices columns) {
  for (int c : columns) dense_index[c] = 0;
  dense_columns.clear();
  sparse_columns.clear();
  dense_or_shifted_columns.clear();
  for (int c = 0; c < int(dense_index.size()); ++c) {
    if (dense_index[c] != kSparse) dense_index[c] = int(dense_columns.size());
    (dense_index[c] == kSparse ? sparse_columns : dense_columns).push_back(c);
    if (dense_index[c] != kSparse || shift[c] != 0) dense_or_shifted_columns.push_back(c);
  }
}

}  // namespace cusvm
