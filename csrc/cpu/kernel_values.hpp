// Kernel values in float64, for small requests outside the solver and the predictor.
#pragma once

#include "cpu/solver.hpp"

namespace cusvm::cpu {

// out[i * others.count + j] = K(rows[i], others[j]). Optimized for many `rows` and few `others`.
void compute_kernel_values(const RowSelection& rows, const RowSelection& others,
                           const Kernel& kernel, const Device& device, double* out,
                           ThreadPool& pool);

// out[i] = K(rows[i], rows[i])
void compute_kernel_diagonal(const RowSelection& rows, const Kernel& kernel, const Device& device,
                             double* out, ThreadPool& pool);

}  // namespace cusvm::cpu
