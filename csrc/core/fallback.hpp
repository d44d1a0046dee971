// The interface through which a slowly converging problem is passed to the interior-point fallback
// in engine/fallback/_policy.py.
#pragma once

#include <array>
#include <functional>

#include "core/problem.hpp"

namespace cusvm {

struct FallbackResult {
  std::vector<double> beta;  // an improved feasible point [variable], or empty
  // Work units until the next run_fallback() call. If it is 0 and `beta` is empty, the solver stops
  // this path point with Status::Imprecise.
  int64_t check_interval;
  std::array<double, 2> rho;  // the multipliers to report if the path point is stopped
};

// run_fallback() is called after fixed amounts of counted work, so the calls depend on neither the
// thread count nor timing.
struct Fallback {
  // The work before the first call is base_step_count + steps_per_variable * variable count.
  int64_t base_step_count;
  int64_t steps_per_variable;
  // The first argument is the index of the solution, which identifies the problem and the path
  // point. Any thread may call this function.
  std::function<FallbackResult(int64_t, const Variables&, const Solution&, const SolverState&)>
      run_fallback;

  int64_t get_first_check_interval(int variable_count) const {
    return base_step_count + steps_per_variable * variable_count;
  }
};

}  // namespace cusvm
