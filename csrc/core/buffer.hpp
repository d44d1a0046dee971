// Aligned, uninitialised host arrays for the hot loops.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstddef>
#include <new>
#include <vector>

namespace cusvm {

// Aligns to a cache line, leaves elements uninitialised, and requests huge pages for large arrays:
// faulting in small pages costs more than computing the kernel values that fill them.
template <class T>
struct RawAllocator {
  using value_type = T;
  static constexpr size_t kCacheLineBytes = 64;
  static constexpr size_t kHugePageBytes = size_t{2} << 20;

  RawAllocator() = default;
  template <class U>
  RawAllocator(const RawAllocator<U>&) {}

  static std::align_val_t get_alignment([[maybe_unused]] size_t count) {
#ifdef MADV_HUGEPAGE
    if (count * sizeof(T) >= kHugePageBytes) return std::align_val_t{kHugePageBytes};
#endif
    return std::align_val_t{kCacheLineBytes};
  }

  T* allocate(size_t count) {
    void* memory = ::operator new(count * sizeof(T), get_alignment(count));
#ifdef MADV_HUGEPAGE
    if (count * sizeof(T) >= kHugePageBytes) madvise(memory, count * sizeof(T), MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t count) { ::operator delete(memory, get_alignment(count)); }
  template <class U>
  void construct(U*) {}
  bool operator==(const RawAllocator&) const = default;
};

template <class T>
using Buffer = std::vector<T, RawAllocator<T>>;

}  // namespace cusvm
