// A view of encoded rows for the hot loops of both devices. Each row has a dense and a sparse part.
#pragma once

#include <cstdint>

namespace cusvm {

template <class T>
struct alignas(2 * sizeof(T)) Entry {
  int column;
  T value;
};

template <class T>
struct MatrixView {
  const T* dense;  // [row][width]
  int width;
  const int64_t* entry_start;  // CSR offsets [row + 1]; null if there is no sparse part
  const Entry<T>* entries;     // sorted by column within each row
  // Each row's own term in evaluate_kernel(). For a radial kernel it is minus half the row's Norm
  // over the columns that are not summed directly. It is |x|^2 for Tanimoto, 1 / |x| for Cosine,
  // and otherwise 0.
  const T* bias;
  bool uses_direct_sum;
};

}  // namespace cusvm
