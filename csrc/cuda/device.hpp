// A GPU as a device for train(). Host compilers can include this.
#pragma once

#include "core/train.hpp"

namespace cusvm::cuda {

// Thrown if no GPU is available to this process. It does not indicate a fault.
struct NoDeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns the number of GPUs, at least 1, without creating a context. Throws NoDeviceError, or a
// std::runtime_error that describes the failure.
int get_device_count();

// Checks that GPU `device_id` (-1 for the thread's current GPU) can run the kernels, and returns
// its id. Throws a std::runtime_error with the reason if it cannot.
int open_device(int device_id);

// Returns the free bytes of a GPU, including the idle allocations in its memory pool.
size_t get_free_memory(int device_id);
// Returns the idle allocations of the memory pool to the driver.
void release_memory(int device_id);

struct Device {
  int id;

  template <class T>
  void solve(const Batch& batch, std::span<Task> tasks, const Settings& settings,
             ThreadPool& pool) const;
};

}  // namespace cusvm::cuda
