// The extension module cusvm_plates._cuda.
#include "vision/cuda.hpp"

#include "bindings/engine.hpp"
#include "cuda/predictor.hpp"

namespace cusvm::bindings {
namespace {

struct CudaBackend {
  using DeviceId = int;
  using ImageBatch = cuda::ImageBatch;
  template <class T>
  using Predictor = cuda::Predictor<T>;

  static constexpr bool kSupportsKernelCallback = false;

  static cuda::Device get_device(int device_id) { return {device_id}; }
  static void check_input(const Input&) {}
};

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  bind_engine<CudaBackend>(module);
  module.def("open_device", &cuda::open_device, py::call_guard<py::gil_scoped_release>());
  py::register_local_exception<cuda::NoDeviceError>(module, "NoDeviceError", PyExc_RuntimeError);
  module.def("get_device_count", &cuda::get_device_count, py::call_guard<py::gil_scoped_release>());
  module.def("release_memory", &cuda::release_memory, py::call_guard<py::gil_scoped_release>());
  module.def("get_free_memory", &cuda::get_free_memory, py::call_guard<py::gil_scoped_release>());
}

}  // namespace cusvm::bindings
