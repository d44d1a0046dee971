// The interface that both extension modules provide. `Backend` converts the first argument of each
// call (the name of an instruction set, or the id of a GPU) to a device, and defines its predictor
// type.
#pragma once

#include "bindings/vision.hpp"
#include "core/train.hpp"

namespace cusvm::bindings {

// `gpu_switch_spec` is None, or a tuple of the arguments of GpuSwitch. `fallback_spec` is None, or
// an object that read_fallback() accepts.
template <class Backend>
py::dict solve(typename Backend::DeviceId device_id, py::handle spec, py::handle settings_spec,
               int thread_count, py::handle on_progress, py::handle gpu_switch_spec,
               py::handle fallback_spec) {
  Reader reader;
  Batch batch = reader.read_batch(spec);
  Backend::check_input(batch.input);
  require(!batch.kernel_callback || Backend::kSupportsKernelCallback,
          "kernel: this device does not support kernel callbacks");
  Settings settings = read_settings(settings_spec);
  std::optional<Fallback> fallback;
  if (!fallback_spec.is_none()) settings.fallback = &fallback.emplace(read_fallback(fallback_spec));
  std::optional<GpuSwitch> gpu_switch;
  if (!gpu_switch_spec.is_none()) {
    const auto [seconds_per_cycle, seconds_per_step, limit_seconds, on_limit] =
        gpu_switch_spec.cast<std::tuple<double, double, double, py::handle>>();
    settings.gpu_switch = &gpu_switch.emplace(seconds_per_cycle, seconds_per_step, limit_seconds,
                                              [callback = on_limit] {
                                                py::gil_scoped_acquire gil;
                                                callback();
                                              });
  }
  const auto work = [&](ThreadPool& pool) {
    return train(Backend::get_device(device_id), batch, settings, pool);
  };
  return write_solutions(run_without_gil(thread_count, work, on_progress));
}

template <class Backend, class T>
void bind_predictor(py::module_& module, const char* name) {
  using Predictor = typename Backend::template Predictor<T>;
  py::class_<Predictor>(module, name, py::module_local())
      .def(py::init([](typename Backend::DeviceId device_id, py::handle spec, int thread_count) {
        Reader reader;
        const Model model = reader.read_model(spec);
        require(!model.vectors.is_on_device,
                "location of the support vectors: they must be in host memory");
        return run_without_gil(thread_count, [&](ThreadPool& pool) {
          return std::make_unique<Predictor>(model, Backend::get_device(device_id), pool);
        });
      }))
      .def_property_readonly("rounding_error",
                             [](const Predictor& self) { return self.schedule().rounding_error; })
      // `out` is the address of the labels [row] or of the values [row][output]. It must be in GPU
      // memory if `rows` is, and otherwise in host memory.
      .def("predict", [](const Predictor& self, py::handle rows, uintptr_t out, bool writes_labels,
                         double error_bound, int thread_count) {
        Reader reader;
        const Input input = reader.read_input(rows);
        Backend::check_input(input);
        require_equal(input.column_count, self.schedule().layout.shift.size(), "number of columns");
        require(!(input.is_sparse() && self.schedule().kernel.type == KernelType::Precomputed),
                "precomputed kernel: X must be dense");
        const Outputs outputs{writes_labels ? nullptr : reinterpret_cast<double*>(out),
                              writes_labels ? reinterpret_cast<int*>(out) : nullptr, error_bound};
        run_without_gil(thread_count,
                        [&](ThreadPool& pool) { self.predict(input, outputs, pool); });
      });
}

template <class Backend>
void bind_engine(py::module_& module) {
  py::register_local_exception<NonFiniteError>(module, "NonFiniteError", PyExc_ValueError);
  module.def("solve", &solve<Backend>);
  bind_predictor<Backend, float>(module, "Float32Predictor");
  bind_predictor<Backend, double>(module, "Float64Predictor");
  bind_vision<Backend>(module);
}

}  // namespace cusvm::bindings
