#include <unistd.h>

#include <string>

#include "cuda/device.hpp"
#include "cuda/runtime.cuh"

namespace cusvm::cuda {
namespace {

__global__ void empty_kernel() {}

struct OutOfMemoryError : std::bad_alloc {
  const char* what() const noexcept override { return "The GPU is out of memory."; }
};

std::string format_version(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // clears the error, which the next launch would otherwise report again
  if (error == cudaErrorMemoryAllocation) throw OutOfMemoryError();
  throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(error) + ".");
}

DeviceGuard::DeviceGuard(int device_id)
    : previous_context_(get_current_context()), previous_device_id_(stream.device) {
  if (stream.has_pending_work) synchronize_stream();
  check(cudaSetDevice(device_id));
  stream.device = device_id;
}

// The context is restored through the driver, because cudaSetDevice would create a context on GPU 0
// for a thread that had none.
DeviceGuard::~DeviceGuard() {
  if (stream.has_pending_work && try_synchronize_stream() != cudaSuccess) cudaGetLastError();
  set_current_context(previous_context_);
  stream.device = previous_device_id_;
}

bool is_forked() {
  static const pid_t owner_pid = getpid();
  return getpid() != owner_pid;
}

int get_device_count() {
  int count = 0, driver_version = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess) cudaGetLastError();
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) {
    if (error == cudaErrorInsufficientDriver) cudaDriverGetVersion(&driver_version);
    if (driver_version == 0) throw NoDeviceError("There is no NVIDIA driver.");
    throw std::runtime_error("The NVIDIA driver serves CUDA " + format_version(driver_version) +
                             ", and this build needs " + format_version(CUDART_VERSION) +
                             ". Update the driver, or reinstall with an older toolkit.");
  }
  if (error == cudaErrorNoDevice) throw NoDeviceError("The driver finds no device.");
  if (is_forked()) {
    throw NoDeviceError(
        "This process was forked from one that had used the GPU. Start it with 'spawn'.");
  }
  check(error);
  return count;
}

int open_device(int device_id) {
  const int count = get_device_count();
  // Without a current context, cudaGetDevice would return the GPU that this library used last.
  if (device_id < 0 && get_current_context()) check(cudaGetDevice(&device_id));
  device_id = std::max(device_id, 0);
  if (device_id >= count) {
    throw NoDeviceError("There is no device " + std::to_string(device_id) + "; the driver finds " +
                        std::to_string(count) + ".");
  }
  const DeviceGuard guard(device_id);
  cudaFuncAttributes attributes;
  // This fails if the build has no code for this GPU.
  check(cudaFuncGetAttributes(&attributes, empty_kernel));
  return device_id;
}

}  // namespace cusvm::cuda
