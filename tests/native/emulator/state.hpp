// The state that the emulator's files share, and the variables that tests read and set.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "cuda_runtime.h"

namespace emulator {

// Tests change the environment between calls, so the value is not cached.
inline long get_env_integer(const char* name, long default_value) {
  const char* value = std::getenv(name);
  return value ? std::atol(value) : default_value;
}

// Aborts unless `condition` holds. It detects behaviour that would be undefined on a GPU.
inline void require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulator: %s\n", message);
  std::abort();
}

inline constexpr int kDeviceCount = 2;

// Begins every call that needs a context. Creates the context if necessary, as the runtime does,
// and returns any injected error.
cudaError_t begin_api_call();
// Records `error` for cudaGetLastError, and returns it.
cudaError_t set_last_error(cudaError_t error);
int get_current_device();

// Operations run as late as CUDA allows: when the host synchronizes with them.
void enqueue(std::function<void()> operation);
void run_grid(dim3 grid_size, int thread_count, const std::function<void()>& thread_body);

// Held while the emulator's own state is read or written.
extern std::mutex mutex;
// Protects or unprotects one GPU's memory, so that access from the host or the other GPU faults.
void set_memory_access(int device_id, bool is_accessible);

struct Counters {
  long launch_count, synchronize_count, allocation_count, uploaded_bytes, downloaded_bytes,
      allocated_bytes;
  long exponential_count, read_only_load_count;
};

struct FaultInjection {
  long calls_until_failure;  // if positive, the call that decrements it to zero fails
  long is_sticky;            // whether all calls after that one fail too
  long has_failed;
};

}  // namespace emulator

// Tests access these through ctypes.
#pragma GCC visibility push(default)
extern "C" {
extern emulator::Counters emulator_counters;
extern emulator::FaultInjection emulator_fault_injection;
extern int emulator_context_mask;  // a bit for each GPU that has a context
// Registers host memory as another library's array on GPU `device_id`, or unregisters it with -1.
void emulator_register_memory(const void* memory, size_t bytes, int device_id);
// Sets the current context as another library would; -1 means none. Returns the previous device.
int emulator_set_context(int device_id);
}
#pragma GCC visibility pop
