#include "formats/libsvm_text.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

namespace cusvm::formats {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\v' || c == '\f'; }

std::string_view pop_token(std::string_view& line) {
  const auto first = std::ranges::find_if_not(line, is_space);
  const auto last = std::find_if(first, line.end(), is_space);
  line = {last, line.end()};
  return {first, last};
}

template <class T>
bool parse_number(std::string_view token, T& value) {
  if (token.starts_with('+') && !token.starts_with("+-")) token.remove_prefix(1);
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
  return error == std::errc() && end == token.data() + token.size();
}

// Falls back to strtod, which is slower but also reads hexadecimal numbers and those that
// underflow. Only strtod is used with libc++ before version 20 or macOS 26, whose from_chars takes
// only integers.
bool parse_double(std::string_view token, double& value) {
#if !defined(_LIBCPP_VERSION) || _LIBCPP_AVAILABILITY_HAS_FROM_CHARS_FLOATING_POINT
  if (parse_number(token, value)) return true;
#endif
  if (token.find(',') != token.npos) return false;
  std::string text(token);
  if (const size_t point = text.find('.'); point != text.npos) {
    text.replace(point, 1, std::localeconv()->decimal_point);  // strtod follows the locale
  }
  char* end = nullptr;
  value = std::strtod(text.c_str(), &end);
  return !text.empty() && end == text.c_str() + text.size();
}

[[noreturn]] void throw_parse_error(const std::string& expected, std::string_view token) {
  std::string excerpt(token.substr(0, 40));
  std::ranges::replace_if(excerpt, [](char c) { return c < ' ' || c > '~'; }, '?');
  throw std::invalid_argument("expected " + expected + ", found " +
                              (token.empty() ? "the end of the line" : "'" + excerpt + "'"));
}

// Returns whether all the line's tokens were used.
bool parse_line(std::string_view line, int leading_count, int64_t max_row_count, ParsedRows& rows) {
  std::string_view token = pop_token(line);
  if (token.empty()) return true;
  if (std::ssize(rows.row_start) > max_row_count) return false;
  for (int i = 0; i < leading_count; ++i, token = pop_token(line)) {
    if (!parse_double(token, rows.leading.emplace_back())) throw_parse_error("a number", token);
  }
  for (int previous_index = -1; !token.empty(); token = pop_token(line)) {
    const size_t colon = token.find(':');
    if (colon == token.npos && line.find(':') == line.npos) break;
    int index = 0;
    double& value = rows.values.emplace_back();
    if (colon == token.npos || !parse_number(token.substr(0, colon), index) || index < 0 ||
        index == INT_MAX ||
        !parse_double(colon + 1 == token.size() ? pop_token(line) : token.substr(colon + 1),
                      value) ||
        !std::isfinite(value)) {
      throw_parse_error("index:value with a finite value", token);
    }
    if (index <= previous_index)
      throw_parse_error("an index above " + std::to_string(previous_index), token);
    rows.columns.push_back(previous_index = index);
  }
  rows.row_start.push_back(int64_t(rows.columns.size()));
  return token.empty() || (token == "-1" && pop_token(line).empty());
}

template <class... Arguments>
void append_number(std::string& text, char separator, Arguments... arguments) {
  char buffer[32];
  text.append(buffer, std::to_chars(buffer, std::end(buffer), arguments...).ptr);
  text += separator;
}

}  // namespace

ParsedRows parse_rows(std::string_view text, int leading_count, int64_t first_line,
                      int64_t max_row_count) {
  ParsedRows rows;
  for (int64_t line_number = first_line; !text.empty(); ++line_number) {
    const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(text.begin(), end);
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : !text.empty());
    try {
      if (!parse_line(line.substr(0, line.find('#')), leading_count, max_row_count, rows)) {
        rows.last_ignored_line = line_number;
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument("line " + std::to_string(line_number) + ": " + error.what());
    }
  }
  return rows;
}

std::string format_rows(std::span<const double> leading, const Input& pairs, int digit_count) {
  std::string text;
  for (int64_t row = 0; row < pairs.row_count; ++row) {
    const size_t leading_count = leading.size() / pairs.row_count;
    for (double x : leading.subspan(row * leading_count, leading_count))
      append_number(text, ' ', x, std::chars_format::general, 17);
    pairs.for_each_value(row, [&](int column, double x) {
      if (x == 0) return;
      append_number(text, ':', column);
      digit_count ? append_number(text, ' ', x, std::chars_format::general, digit_count)
                  : append_number(text, ' ', x);
    });
    text += '\n';
  }
  return text;
}

}  // namespace cusvm::formats
