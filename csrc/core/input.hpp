// Read-only views of the caller's data, with one sample per row.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace cusvm {

using Indices = std::span<const int>;

struct NonFiniteError : std::invalid_argument {
  NonFiniteError() : std::invalid_argument("Input X contains NaN or infinity.") {}
};

// A C-ordered array, or a CSR matrix whose column indices are sorted and unique in each row.
struct Input {
  const void* values = nullptr;
  bool is_float64 = false;
  int64_t row_count = 0;
  int column_count = 0;
  const int64_t* row_start = nullptr;  // CSR offsets [row_count + 1]; null if the input is dense
  const int* column_indices = nullptr;
  bool is_on_device = false;  // true for a dense array in GPU memory

  bool is_sparse() const { return row_start != nullptr; }
  double values_per_row() const {
    return is_sparse() ? double(row_start[row_count]) / row_count : column_count;
  }

  // Calls callback(values), with `values` cast to const float* or const double*.
  template <class Callback>
  void visit_values(Callback callback) const {
    is_float64 ? callback(static_cast<const double*>(values))
               : callback(static_cast<const float*>(values));
  }

  // Calls callback(column, value) for each stored value of `row`, in ascending column order.
  template <class Callback>
  void for_each_value(int64_t row, Callback callback) const {
    visit_values([&](const auto* x) {
      if (is_sparse()) {
        for (int64_t e = row_start[row]; e < row_start[row + 1]; ++e) {
          callback(column_indices[e], x[e]);
        }
      } else {
        for (int column = 0; column < column_count; ++column) {
          callback(column, x[row * column_count + column]);
        }
      }
    });
  }

  void require_finite(int64_t row) const {
    for_each_value(row, [](int, double x) {
      if (!std::isfinite(x)) throw NonFiniteError();
    });
  }
};

// A subset of the rows of an input: `indices`, or if that is null, `row_count` consecutive rows
// starting at `first_row`.
struct RowSelection {
  const Input& input;
  const int* indices;
  int64_t first_row;
  int row_count;

  RowSelection(const Input& input, Indices rows)
      : input(input), indices(rows.data()), first_row(0), row_count(int(rows.size())) {}
  RowSelection(const Input& input, int64_t first_row, int row_count)
      : input(input), indices(nullptr), first_row(first_row), row_count(row_count) {}

  RowSelection slice(int begin, int length) const {
    return indices ? RowSelection(input, Indices(indices + begin, length))
                   : RowSelection(input, first_row + begin, length);
  }

  int64_t operator[](int i) const { return indices ? indices[i] : first_row + i; }
};

}  // namespace cusvm
