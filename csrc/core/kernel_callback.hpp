// The interface to a user-defined kernel function. engine/callable_kernel/_cache.py calls the
// function and caches its values.
#pragma once

#include <functional>

#include "core/input.hpp"

namespace cusvm {

// The two operations of KernelMatrix in cpu/kernel_matrix.hpp. If a batch has a callback, its input
// is only a placeholder: one column with each row's norm in the kernel's feature space.
struct KernelCallback {
  // Writes K(rows, rows) to `out`, row-major with `stride` values per row.
  std::function<void(Indices rows, double* out, int stride)> compute_submatrix;
  // Computes f += K(targets, rows) delta_beta.
  std::function<void(Indices rows, std::span<const double> delta_beta, Indices targets, double* f)>
      add_product;
};

}  // namespace cusvm
