// Memory of the current GPU, and copies to and from it.
#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "core/thread_pool.hpp"
#include "cuda/runtime.cuh"

namespace cusvm::cuda {

struct Allocation {
  void* address = nullptr;
  size_t bytes = 0;
  int device = -1;
};

// Each GPU has a memory pool, because cudaMalloc and cudaFree take longer than a small job.
Allocation allocate(size_t bytes);
void deallocate(const Allocation& allocation);

// Copies `row_count` rows of `row_bytes` bytes to contiguous GPU memory. get_row(i) returns the
// host address of row i. The thread pool copies the rows to pinned memory while the GPU reads from
// it, so the source may be freed as soon as this returns.
void upload_rows(void* destination, size_t row_count, size_t row_bytes,
                 const std::function<const void*(size_t)>& get_row, ThreadPool* pool);

template <class T>
void upload(T* destination, const T* source, size_t count, ThreadPool* pool = nullptr) {
  upload_rows(destination, 1, count * sizeof(T), [&](size_t) { return source; }, pool);
}

template <class T>
void download(T* destination, const T* source, size_t count) {
  if (count == 0) return;
  check_async(cudaMemcpyAsync(destination, source, count * sizeof(T), cudaMemcpyDeviceToHost,
                              cudaStreamPerThread));
  synchronize_stream();
}

template <class T>
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  explicit DeviceBuffer(size_t size) { resize(size); }
  explicit DeviceBuffer(std::span<const T> values) { assign(values); }
  DeviceBuffer(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { deallocate(allocation_); }

  T* data() const { return size_ ? static_cast<T*>(allocation_.address) : nullptr; }
  size_t size() const { return size_; }

  // Discards the contents.
  void resize(size_t size) {
    size_ = 0;
    if (size * sizeof(T) > allocation_.bytes) {
      deallocate(std::exchange(allocation_, {}));
      allocation_ = allocate(size * sizeof(T));
    }
    size_ = size;
  }

  void assign(std::span<const T> values, ThreadPool* pool = nullptr) {
    resize(values.size());
    upload(data(), values.data(), size_, pool);
  }

  void fill_bytes(int byte) {
    if (size_) check_async(cudaMemsetAsync(data(), byte, size_ * sizeof(T), cudaStreamPerThread));
  }

  std::vector<T> to_host() const {
    std::vector<T> values(size_);
    download(values.data(), data(), size_);
    return values;
  }

 private:
  Allocation allocation_;
  size_t size_ = 0;
};

}  // namespace cusvm::cuda
