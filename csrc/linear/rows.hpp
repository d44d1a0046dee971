// The linear solvers' copy of the training rows, and its products with vectors.
#pragma once

#include <numeric>

#include "core/buffer.hpp"
#include "core/input.hpp"
#include "core/thread_pool.hpp"
#include "linear/loops.hpp"

namespace cusvm::linear {

using Vector = std::vector<double>;

struct OverflowError : std::invalid_argument {
  OverflowError() : std::invalid_argument("The objective overflows float64. Scale X, y or C.") {}
};

inline double dot(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

// out += factor * v
inline void add_scaled(Vector& out, double factor, const Vector& v) {
  for (size_t j = 0; j < out.size(); ++j) out[j] += factor * v[j];
}

// The layout depends on the values alone: it is sparse if most of them are zero, and float32 if
// that is lossless. A sparse layout omits the empty columns.
class Rows {
 public:
  // Appends a column whose values are `bias`. Throws NonFiniteError or OverflowError.
  Rows(const RowSelection& source, double bias, const Loops& loops, ThreadPool& pool);

  const Loops& loops;
  ThreadPool& pool;

  const RowsView& view() const { return view_; }
  int count() const { return int(squared_norms_.size()); }
  int width() const { return view_.width; }
  const std::vector<int>& all_indices() const { return all_indices_; }
  const Vector& squared_norms() const { return squared_norms_; }
  // The input column of each column before the padding. The bias follows the input's columns.
  const std::vector<int>& input_columns() const { return input_columns_; }
  // The costs of one row's product with a vector, and of its outer product.
  double product_cycles() const { return product_cycles_; }
  double outer_product_cycles() const { return outer_product_cycles_; }

  // out = X v
  void multiply(const Vector& v, Vector& out) const;

  // Returns the sum that add(view, indices, count, coef, out), which has the signature of
  // Loops::add_rows, accumulates over the rows `indices`.
  using Accumulator = std::function<void(const RowsView&, const int*, int, const double*, double*)>;
  Vector sum_rows(Indices indices, const Vector& coef, const Accumulator& add) const;

  // Calls callback(column, value) for each stored value of `row`.
  template <class Callback>
  void for_each_value(int row, Callback callback) const {
    const Input input{view_.values, view_.is_float64, count(),
                      width(),      view_.row_start,  view_.columns};
    input.for_each_value(row, callback);
  }

 private:
  template <class T>
  void encode_dense(const RowSelection& source, double bias, Buffer<T>& values);
  template <class T>
  void encode_sparse(const RowSelection& source, double bias, Buffer<T>& values);

  RowsView view_{};
  Buffer<float> float32_values_;
  Buffer<double> float64_values_;
  Buffer<int> columns_;
  std::vector<int64_t> row_start_;
  std::vector<int> all_indices_, input_columns_;
  Vector squared_norms_;
  double product_cycles_, outer_product_cycles_;
};

}  // namespace cusvm::linear
