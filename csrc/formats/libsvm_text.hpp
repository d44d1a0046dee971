// The rows of LIBSVM's data and model files: some leading numbers, then index:value pairs.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/input.hpp"

namespace cusvm::formats {

// The pairs are a CSR matrix whose columns are the indices as written.
struct ParsedRows {
  std::vector<double> leading, values;
  std::vector<int64_t> row_start{0};
  std::vector<int> columns;
  // The number of the last line with text that belongs to no row, or 0.
  int64_t last_ignored_line = 0;
};

// Each row starts with `leading_count` numbers. Skips empty lines, comments from # on, and the -1
// that may end a row. As in LIBSVM, tokens after a row's last pair are ignored, and so are the rows
// after `max_row_count`. The pairs' values must be finite, but the leading numbers need not be.
// Throws std::invalid_argument with "line N: cause", where the first line has N = `first_line`.
ParsedRows parse_rows(std::string_view text, int leading_count, int64_t first_line,
                      int64_t max_row_count);

// Omits zeros. Values have `digit_count` significant digits, or with 0 the fewest that round-trip.
std::string format_rows(std::span<const double> leading, const Input& pairs, int digit_count);

}  // namespace cusvm::formats
