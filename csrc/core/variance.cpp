#include "core/variance.hpp"

#include <cmath>

namespace cusvm {
namespace {

// The moments of a row's non-zero values. They are relative to one value of the data, so that the
// variance does not suffer from cancellation.
struct Moments {
  double sum = 0, sum_of_squares = 0;
  int64_t nonzero_count = 0;
};

}  // namespace

double compute_variance(const RowSelection& rows, ThreadPool& pool) {
  const Input& input = rows.input;
  double origin = 0;
  input.for_each_value(rows[0], [&](int column, double x) { origin = column == 0 ? x : origin; });

  std::vector<Moments> row_moments(rows.row_count);
  pool.parallel_for(rows.row_count, 3.0 * input.values_per_row(), [&](int64_t begin, int64_t end) {
    for (int i = int(begin); i < end; ++i) {
      Moments moments;
      input.for_each_value(rows[i], [&](int, double x) {
        const double offset = (x - origin) * (x != 0);
        moments.sum += offset;
        moments.sum_of_squares += offset * offset;
        moments.nonzero_count += x != 0;
      });
      if (!std::isfinite(moments.sum_of_squares)) input.require_finite(rows[i]);
      row_moments[i] = moments;
    }
  });
  double sum = 0, sum_of_squares = 0;
  for (const Moments& moments : row_moments) {
    const double zero_count = double(input.column_count - moments.nonzero_count);
    sum += moments.sum - zero_count * origin;
    sum_of_squares += moments.sum_of_squares + zero_count * origin * origin;
  }
  const double value_count = double(rows.row_count) * input.column_count, mean = sum / value_count;
  return std::abs(sum_of_squares / value_count - mean * mean);
}

}  // namespace cusvm
