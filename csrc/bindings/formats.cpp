// The text formats of cusvm_plates._cpu.
#include "bindings/convert.hpp"
#include "formats/libsvm_text.hpp"

namespace cusvm::bindings {

void bind_formats(py::module_& module) {
  module.def("parse_rows", [](std::string_view text, int leading_count, int64_t first_line,
                              int64_t max_row_count) {
    const auto rows = run_without_gil(1, [&](ThreadPool&) {
      return formats::parse_rows(text, leading_count, first_line, max_row_count);
    });
    return py::make_tuple(rows.last_ignored_line, to_array(rows.leading), to_array(rows.values),
                          to_array(rows.columns), to_array(rows.row_start));
  });
  module.def("format_rows", [](py::handle leading, py::handle pairs, int digit_count) {
    Reader reader;
    require(0 <= digit_count && digit_count <= 17, "number of digits");
    return py::bytes(formats::format_rows(reader.read_array<double>(leading),
                                          reader.read_input(pairs), digit_count));
  });
}

}  // namespace cusvm::bindings
