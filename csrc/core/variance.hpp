// The variance that gamma="scale" needs.
#pragma once

#include "core/input.hpp"
#include "core/thread_pool.hpp"

namespace cusvm {

// Returns the variance of all values in `rows`, computed in float64 without copying them. Dense and
// sparse input give bitwise equal results. Throws NonFiniteError.
double compute_variance(const RowSelection& rows, ThreadPool& pool);

}  // namespace cusvm
