// Estimates the rounding error of a sum of kernel values, to choose between float32 and float64.
#pragma once

#include "core/matrix.hpp"

namespace cusvm {

// Returns error_j for each row j. The errors of different terms are nearly independent, so the
// maximum error of the sums sum_j beta_j K(x_i, x_j) is estimated as sqrt(sum_j (beta_j
// error_j)^2). error_j is infinite if the kernel values would exceed the range that the solver
// supports in T. Unless `covers_outliers`, the maximum is over the rows x_i that are not outliers.
template <class T>
std::vector<double> estimate_kernel_errors(const Kernel& kernel, std::span<const Norm> norms,
                                           bool uses_direct_sum, bool covers_outliers = true);

// Duplicate rows have equal errors, which add up linearly. So this multiplies the float32 errors of
// m duplicate support vectors by a multiple of sqrt(m).
void scale_duplicate_errors(std::span<const Norm> norms, std::span<double> errors);

// Returns the maximum of non-negative `values`, without the outliers that far exceed most others.
double find_inlier_maximum(std::vector<double> values);

inline bool is_all_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double x) { return std::isfinite(x); });
}

}  // namespace cusvm
