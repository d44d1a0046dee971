// Device memory. Host access faults, new allocations are filled with NaN, and each ends at a guard
// page. The environment variables CUSVM_EMULATED_<name> set:
//   BYTES         the capacity of each GPU
//   HIDDEN_BYTES  how much of it is reported as free but cannot be allocated
//   BAD_COPY      the size in bytes of the downloads to corrupt
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "state.hpp"

namespace emulator {
namespace {

struct Allocation {
  size_t bytes;
  int device_id;
  char* pages = nullptr;  // null for registered host memory
  size_t page_bytes = 0;
};

// Never destroyed, because Python may free a model while the process exits.
auto& allocations = *new std::map<const char*, Allocation>;
size_t used_bytes[kDeviceCount];
const size_t kPageBytes = sysconf(_SC_PAGESIZE);

size_t get_capacity_bytes() { return get_env_integer("CUSVM_EMULATED_CAPACITY_BYTES", 1L << 30); }

// Returns the GPU whose memory contains the range, or -1.
int find_device(const void* address, size_t bytes) {
  const std::lock_guard lock(mutex);
  const char* begin = static_cast<const char*>(address);
  auto entry = allocations.upper_bound(begin);
  if (entry == allocations.begin()) return -1;
  const auto& [start, allocation] = *--entry;
  return begin + bytes <= start + allocation.bytes ? allocation.device_id : -1;
}

}  // namespace

void set_memory_access(int device_id, bool is_accessible) {
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device_id != device_id || !allocation.pages) continue;
    mprotect(allocation.pages, allocation.page_bytes,
             is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

// A word counts as a pointer if memory is mapped at it. Pairs of small integers are below
// kMinAddress.
void check_argument(const void* bytes, size_t size) {
  constexpr uintptr_t kMinAddress = uintptr_t{1} << 44;
  for (size_t offset = 0; offset + sizeof(void*) <= size; offset += sizeof(void*)) {
    uintptr_t word;
    std::memcpy(&word, static_cast<const char*>(bytes) + offset, sizeof word);
    unsigned char resident;
    if (word < kMinAddress || mincore(reinterpret_cast<void*>(word & -kPageBytes), 1, &resident)) {
      continue;
    }
    const int device_id = find_device(reinterpret_cast<void*>(word), 0);
    require(device_id >= 0, "a kernel argument points to host memory");
    require(device_id == get_current_device(), "a kernel argument points to another GPU's memory");
  }
}

}  // namespace emulator

using namespace emulator;

void emulator_register_memory(const void* memory, size_t bytes, int device_id) {
  const std::lock_guard lock(mutex);
  allocations.erase(static_cast<const char*>(memory));
  if (device_id >= 0) allocations[static_cast<const char*>(memory)] = {bytes, device_id};
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (const cudaError_t error = begin_api_call()) return error;
  const std::lock_guard lock(mutex);
  if (used_bytes[get_current_device()] + bytes +
          get_env_integer("CUSVM_EMULATED_UNAVAILABLE_BYTES", 0) >
      get_capacity_bytes()) {
    return set_last_error(cudaErrorMemoryAllocation);
  }
  // Aligned for the widest load and no further, so that the allocation ends at the guard page.
  bytes = (bytes + 15) / 16 * 16;
  const size_t page_bytes = (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
  void* mapped =
      mmap(nullptr, page_bytes + 2 * kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return set_last_error(cudaErrorMemoryAllocation);
  char* pages = static_cast<char*>(mapped) + kPageBytes;
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, page_bytes);
  mprotect(pages, page_bytes, PROT_NONE);
  *memory = pages + page_bytes - bytes;
  allocations[pages + page_bytes - bytes] = {bytes, get_current_device(), pages, page_bytes};
  used_bytes[get_current_device()] += bytes;
  ++emulator_counters.allocation_count;
  emulator_counters.allocated_bytes += bytes;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  if (const cudaError_t error = begin_api_call()) return error;
  *memory = std::malloc(bytes);
  const std::lock_guard lock(mutex);
  ++emulator_counters.allocation_count;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const cudaError_t error = cudaStreamSynchronize(cudaStreamPerThread);
  const std::lock_guard lock(mutex);
  const auto entry = allocations.find(static_cast<char*>(memory));
  require(entry != allocations.end() && entry->second.pages,
          "cudaFree: the pointer was not returned by cudaMalloc");
  munmap(entry->second.pages - kPageBytes, entry->second.page_bytes + 2 * kPageBytes);
  used_bytes[entry->second.device_id] -= entry->second.bytes;
  allocations.erase(entry);
  return error;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (const cudaError_t error = begin_api_call()) return error;
  const std::lock_guard lock(mutex);
  *total = get_capacity_bytes();
  *free = *total - std::min(used_bytes[get_current_device()], *total);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t) {
  if (const cudaError_t error = begin_api_call()) return error;
  const bool is_upload = kind == cudaMemcpyHostToDevice;
  require(find_device(is_upload ? source : destination, 1) < 0,
          "cudaMemcpyAsync: the host pointer for this kind is device memory");
  require(find_device(is_upload ? destination : source, bytes) == get_current_device(),
          "cudaMemcpyAsync: the device range is outside the current GPU's allocations");
  enqueue([=] {
    (is_upload ? emulator_counters.uploaded_bytes : emulator_counters.downloaded_bytes) += bytes;
    std::memcpy(destination, source, bytes);
    if (!is_upload && long(bytes) == get_env_integer("CUSVM_EMULATED_CORRUPT_DOWNLOAD_BYTES", 0))
      *static_cast<double*>(destination) += 0.25;
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* destination, int byte, size_t bytes, cudaStream_t) {
  if (const cudaError_t error = begin_api_call()) return error;
  require(find_device(destination, bytes) == get_current_device(),
          "cudaMemsetAsync: the range is outside the current GPU's allocations");
  enqueue([=] { std::memset(destination, byte, bytes); });
  return cudaSuccess;
}
