// Converts Python objects to the engine's structures. Every index is validated here, so the engine
// does not check any.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "core/fallback.hpp"
#include "core/kernel_callback.hpp"
#include "core/model.hpp"

namespace cusvm::bindings {

namespace py = pybind11;

// Reads arguments, and keeps alive the arrays that the returned views point into.
// cusvm_plates/engine/_native.py defines the fields of each `spec`.
class Reader {
 public:
  Input read_input(py::handle rows);
  Batch read_batch(py::handle spec);
  Model read_model(py::handle spec);

  template <class T>
  std::span<const T> read_array(py::handle object) {
    auto converted = py::cast<py::array_t<T, py::array::c_style | py::array::forcecast>>(object);
    arrays_.push_back(converted);
    return {converted.data(), size_t(converted.size())};
  }

  // Reads an array of indices in [0, limit).
  Indices read_indices(py::handle object, int64_t limit);

  // Reads CSR offsets [list_count + 1] into an array of `item_count` items.
  std::span<const int64_t> read_offsets(py::handle object, size_t list_count, size_t item_count);

 private:
  // Reads ascending group boundaries that start at 0 and end at `item_count`.
  Indices read_boundaries(py::handle object, int item_count);

  std::vector<py::object> arrays_;
  KernelCallback kernel_callback_;
};

Kernel read_kernel(py::handle spec);
Settings read_settings(py::handle spec);
// The result calls back into `spec`, which must outlive it.
Fallback read_fallback(py::handle spec);
py::dict write_solutions(const std::vector<Solution>& solutions);

// Returns a monitor that raises KeyboardInterrupt after Ctrl-C, and calls `on_progress` unless it
// is None.
ThreadPool::Monitor make_monitor(py::handle on_progress);

// Returns work(pool) for a new thread pool, with the GIL released.
template <class Work>
auto run_without_gil(int thread_count, Work work, py::handle on_progress = py::none()) {
  py::gil_scoped_release released_gil;
  ThreadPool pool(thread_count, make_monitor(on_progress));
  return work(pool);
}

// These throw std::invalid_argument with a message that names the inconsistent `subject`.
void require(bool condition, const char* subject);
void require_equal(int64_t actual, int64_t expected, const char* subject);

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(values.size(), values.data());
}

}  // namespace cusvm::bindings
