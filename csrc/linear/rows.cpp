#include "linear/rows.hpp"

#include "core/host_device.hpp"

namespace cusvm::linear {
namespace {

constexpr double kMaxSparseDensity = 0.2;
// The costs of a row, of a multiply-add on a sparse or a dense value, and of one in a dense tile.
constexpr double kRowCycles = 15;
constexpr double kSparseCycles = 1.5;
constexpr double kDenseCycles = 0.4;
constexpr double kTileCycles = 0.17;
constexpr double kEncodingCycles = 2;
// A sum over rows is split into chunks by its size alone, so it does not depend on the threads.
constexpr double kMinChunkCycles = 2e5;
constexpr double kMinChunkCyclesPerColumn = 20;
constexpr int kMaxChunkCount = 32;

// Returns the number of nonzero values, and whether all of them are exact in float32.
std::pair<int, bool> inspect_row(const Input& input, int64_t row) {
  const int64_t begin = input.is_sparse() ? input.row_start[row] : row * input.column_count;
  const int64_t end = input.is_sparse() ? input.row_start[row + 1] : begin + input.column_count;
  double nonzero_count = 0, rounding_error = 0;
  input.visit_values([&](const auto* x) {
#pragma omp simd reduction(+ : nonzero_count, rounding_error)
    for (int64_t e = begin; e < end; ++e) {
      nonzero_count += x[e] != 0 ? 1.0 : 0.0;
      rounding_error += std::abs(x[e] - float(x[e]));
    }
  });
  if (!std::isfinite(rounding_error)) input.require_finite(row);
  return {int(nonzero_count), rounding_error == 0};
}

template <class T>
double compute_squared_norm(const T* x, int size) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < size; ++j) sum += double(x[j]) * x[j];
  return sum;
}

}  // namespace

Rows::Rows(const RowSelection& source, double bias, const Loops& loops, ThreadPool& pool)
    : loops(loops),
      pool(pool),
      row_start_(source.row_count + 1),
      all_indices_(source.row_count),
      squared_norms_(source.row_count) {
  std::iota(all_indices_.begin(), all_indices_.end(), 0);
  std::atomic<bool> needs_float64 = bias != float(bias);
  pool.parallel_for(count(), kEncodingCycles * source.input.values_per_row(),
                    [&](int begin, int end) {
                      for (int i = begin; i < end; ++i) {
                        const auto [size, is_exact] = inspect_row(source.input, source[i]);
                        row_start_[i + 1] = size + 1;
                        if (!is_exact && !needs_float64) needs_float64 = true;
                      }
                    });
  std::partial_sum(row_start_.begin(), row_start_.end(), row_start_.begin());
  const double mean_size = double(row_start_.back()) / count();
  const bool is_sparse = mean_size < kMaxSparseDensity * source.input.column_count;
  const auto encode = [&](auto& values) {
    is_sparse ? encode_sparse(source, bias, values) : encode_dense(source, bias, values);
    view_.values = values.data();
  };
  view_.is_float64 = needs_float64;
  needs_float64 ? encode(float64_values_) : encode(float32_values_);
  if (!std::isfinite(std::ranges::max(squared_norms_))) throw OverflowError();
  product_cycles_ = kRowCycles + (is_sparse ? kSparseCycles * mean_size : kDenseCycles * width());
  outer_product_cycles_ = kRowCycles + (is_sparse ? kSparseCycles * mean_size * (mean_size / 2 + 4)
                                                  : kTileCycles * width() * (width() / 2 + 8));
}

template <class T>
void Rows::encode_dense(const RowSelection& source, double bias, Buffer<T>& values) {
  const int column_count = source.input.column_count;
  input_columns_.resize(column_count + 1);
  std::iota(input_columns_.begin(), input_columns_.end(), 0);
  view_.width = round_up(column_count + 1, kWidthPadding);
  values.resize(size_t(count()) * width());
  pool.parallel_for(count(), kEncodingCycles * width(), [&](int begin, int end) {
    for (int i = begin; i < end; ++i) {
      T* row = values.data() + size_t(i) * width();
      std::fill(row + (source.input.is_sparse() ? 0 : column_count), row + width(), T{});
      source.input.for_each_value(source[i], [row](int column, auto x) { row[column] = T(x); });
      row[column_count] = T(bias);
      squared_norms_[i] = compute_squared_norm(row, width());
    }
  });
}

template <class T>
void Rows::encode_sparse(const RowSelection& source, double bias, Buffer<T>& values) {
  const int column_count = source.input.column_count;
  values.resize(row_start_.back());
  columns_.resize(row_start_.back());
  pool.parallel_for(count(), kEncodingCycles * source.input.values_per_row(),
                    [&](int begin, int end) {
                      for (int i = begin; i < end; ++i) {
                        T* row = values.data() + row_start_[i];
                        int *columns = columns_.data() + row_start_[i], size = 0;
                        // The next value, or at last the bias, overwrites a zero.
                        source.input.for_each_value(source[i], [&](int column, auto x) {
                          row[size] = T(x);
                          columns[size] = column;
                          size += x != 0;
                        });
                        row[size] = T(bias);
                        columns[size] = column_count;
                        squared_norms_[i] = compute_squared_norm(row, size + 1);
                      }
                    });
  std::vector<int> new_columns(size_t(column_count) + 1);
  for (int column : columns_) new_columns[column] = 1;
  for (int column = 0; column <= column_count; ++column) {
    if (!new_columns[column]) continue;
    new_columns[column] = int(input_columns_.size());
    input_columns_.push_back(column);
  }
  if (input_columns_.size() < new_columns.size()) {
    for (int& column : columns_) column = new_columns[column];
  }
  view_.width = round_up(int(input_columns_.size()), kWidthPadding);
  view_.row_start = row_start_.data();
  view_.columns = columns_.data();
}

void Rows::multiply(const Vector& v, Vector& out) const {
  pool.parallel_for(count(), product_cycles_, [&](int begin, int end) {
    loops.multiply(view_, all_indices_.data() + begin, end - begin, v.data(), out.data() + begin);
  });
}

Vector Rows::sum_rows(Indices indices, const Vector& coef, const Accumulator& add) const {
  const int64_t size = indices.size();
  const double cycles = 2 * product_cycles_ * size;
  const int chunk_count = int(std::clamp<double>(
      cycles / std::max(kMinChunkCycles, kMinChunkCyclesPerColumn * width()), 1, kMaxChunkCount));
  std::vector<Vector> sums(chunk_count);
  pool.parallel_for(chunk_count, cycles / chunk_count, [&](int first_chunk, int end_chunk) {
    for (int chunk = first_chunk; chunk < end_chunk; ++chunk) {
      const int64_t begin = size * chunk / chunk_count, end = size * (chunk + 1) / chunk_count;
      sums[chunk].resize(width());
      add(view_, indices.data() + begin, int(end - begin), coef.data() + begin, sums[chunk].data());
    }
  });
  for (int chunk = 1; chunk < chunk_count; ++chunk) add_scaled(sums[0], 1, sums[chunk]);
  return std::move(sums[0]);
}

}  // namespace cusvm::linear
