// Emulates two GPUs, their contexts, per-thread streams, and errors. The environment variables
// CUSVM_EMULATED_<name> set:
//   ERROR       the error that cudaGetDeviceCount returns
//   DRIVER      the driver's version
//   GPU0_ERROR  the error from creating a context on GPU 0
//   CAPABILITY  the compute capability, such as 90
#include <deque>
#include <utility>

#include "state.hpp"

emulator::Counters emulator_counters;
emulator::FaultInjection emulator_fault_injection;
int emulator_context_mask;

namespace emulator {
namespace {

struct StreamOperation {
  long sequence_number;
  int device_id;
  std::function<void()> run;
};

char contexts[kDeviceCount];
long enqueued_count = 0;
thread_local int context_device = -1;  // -1 if there is no current context
thread_local int selected_device = 0;  // where the runtime creates a context if there is none
thread_local cudaError_t last_error = cudaSuccess;
thread_local std::deque<StreamOperation> stream;

// Runs the stream up to `sequence_number`. After a sticky failure, the operations are discarded.
cudaError_t run_until(long sequence_number) {
  const cudaError_t error = begin_api_call();
  const std::lock_guard lock(mutex);
  const bool should_run = !stream.empty() && !emulator_fault_injection.has_failed;
  if (should_run) set_memory_access(context_device, true);
  for (; !stream.empty() && stream.front().sequence_number <= sequence_number; stream.pop_front()) {
    require(stream.front().device_id == context_device || error,
            "the stream has an operation that was enqueued on another GPU");
    if (should_run) stream.front().run();
  }
  if (should_run) set_memory_access(context_device, false);
  return error;
}

}  // namespace

std::mutex mutex;

int get_current_device() { return context_device < 0 ? selected_device : context_device; }

cudaError_t set_last_error(cudaError_t error) { return last_error = error; }

cudaError_t begin_api_call() {
  const std::lock_guard lock(mutex);
  if (const long error = get_env_integer("CUSVM_EMULATED_GPU0_ERROR", 0);
      error && get_current_device() == 0) {
    return set_last_error(cudaError_t(error));
  }
  context_device = get_current_device();
  emulator_context_mask |= 1 << context_device;
  FaultInjection& faults = emulator_fault_injection;
  const bool is_failure_due = faults.calls_until_failure > 0 && --faults.calls_until_failure == 0;
  faults.has_failed |= is_failure_due && faults.is_sticky;
  return is_failure_due || faults.has_failed ? set_last_error(cudaErrorLaunchFailure) : cudaSuccess;
}

void enqueue(std::function<void()> operation) {
  const std::lock_guard lock(mutex);
  stream.push_back({++enqueued_count, context_device, std::move(operation)});
}

void enqueue_grid(dim3 grid_size, int thread_count, std::function<void()> thread_body) {
  if (begin_api_call() == cudaSuccess)
    enqueue([=] { run_grid(grid_size, thread_count, thread_body); });
}

}  // namespace emulator

using namespace emulator;

int emulator_set_context(int device_id) { return std::exchange(context_device, device_id); }
void* get_current_context() { return context_device < 0 ? nullptr : &contexts[context_device]; }
void set_current_context(void* context) {
  context_device = context ? int(static_cast<char*>(context) - contexts) : -1;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  const cudaError_t error = run_until(INT64_MAX);
  const std::lock_guard lock(mutex);
  ++emulator_counters.synchronize_count;
  return error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new long(0);
  return begin_api_call();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  *event = stream.empty() ? 0 : stream.back().sequence_number;
  return begin_api_call();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return run_until(*event); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = int(get_env_integer("CUSVM_EMULATED_DRIVER_VERSION", 0));
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (const long error = get_env_integer("CUSVM_EMULATED_DEVICE_COUNT_ERROR", 0))
    return set_last_error(cudaError_t(error));
  *count = kDeviceCount;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device_id) {
  *device_id = get_current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device_id) {
  const int previous_device = std::exchange(context_device, device_id);
  const cudaError_t error = begin_api_call();
  (error ? context_device : selected_device) = error ? previous_device : device_id;
  return error;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int capability = int(get_env_integer("CUSVM_EMULATED_CAPABILITY", 90));
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
  // With one multiprocessor, grid-stride loops iterate even on small problems.
  if (attribute == cudaDevAttrMultiProcessorCount) *value = 1;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return begin_api_call(); }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorDevicesUnavailable ? "the device is busy" : "an emulated error";
}
