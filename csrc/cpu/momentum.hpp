// core/momentum.hpp's extrapolation, applied to the CPU's active set.
#pragma once

#include <utility>

#include "cpu/active_set.hpp"

namespace cusvm::cpu {

template <class T>
class Momentum {
 public:
  Momentum(Variables& variables, ActiveSet<T>& active, double epsilon, KernelMatrix<T>& kernel)
      : variables_(variables), active_(active), epsilon_(epsilon), kernel_(kernel) {}

  // Must be called when the active set has changed.
  void reset() { beta_.clear(); }

  // Extrapolates by a fraction of the change since the previous call. Calls on_move(position, old
  // beta) for each active variable that changes, and returns whether it extrapolated.
  template <class OnMove>
  bool extrapolate(OnMove on_move) {
    const int size = active_.size();
    std::vector<double> beta(size), f(active_.f.begin(), active_.f.begin() + size);
    for (int k = 0; k < size; ++k) beta[k] = variables_.beta[active_.variable_indices[k]];
    const std::vector<double> previous_beta = std::exchange(beta_, beta),
                              previous_f = std::exchange(f_, f);
    if (previous_beta.empty() || has_objective_increased(previous_beta, previous_f)) {
      age_ = 0;
      return false;
    }
    ++age_;
    const double factor = get_momentum_factor(age_);
    BetaDeltas corrections;
    for (int constraint : {0, 1}) {
      if (!extrapolate_constraint(constraint, factor, previous_beta, beta, corrections)) {
        age_ = 0;
        return false;
      }
    }
    for (int k = 0; k < size; ++k) {
      active_.f[k] += factor * (f[k] - previous_f[k]);
      if (beta[k] == beta_[k]) continue;
      variables_.beta[active_.variable_indices[k]] = beta[k];
      on_move(k, beta_[k]);
    }
    kernel_.add_product(corrections, active_.rows, active_.f.data());
    return true;
  }

 private:
  // Returns whether the objective failed to decrease since the previous call.
  bool has_objective_increased(std::span<const double> previous_beta,
                               std::span<const double> previous_f) const {
    double change = 0;
    for (size_t k = 0; k < beta_.size(); ++k) {
      change +=
          compute_objective_change(previous_beta[k], previous_f[k], beta_[k], f_[k], epsilon_);
    }
    return !(change < 0);
  }

  // Extrapolates the free variables of one constraint, clipped to their bounds. The variable with
  // the most slack restores the constraint; if it cannot, this returns false. The differences from
  // the unclipped values are appended to `corrections`.
  bool extrapolate_constraint(int constraint, double factor, std::span<const double> previous_beta,
                              std::span<double> beta, BetaDeltas& corrections) const {
    double excess = 0, max_slack = 0;
    int absorbing_index = -1;
    for (int k = active_.begin(constraint); k < active_.end(constraint); ++k) {
      const int i = active_.variable_indices[k];
      const Extrapolation result = extrapolate_variable(
          beta[k], previous_beta[k], variables_.lower[i], variables_.upper[i], factor);
      if (result.slack > max_slack) {
        max_slack = result.slack;
        absorbing_index = k;
      }
      beta[k] = result.beta;
      excess += beta[k] - beta_[k];
      corrections.add(active_.rows[k], result.correction);
    }
    if (!can_absorb_excess(excess, max_slack)) return false;
    if (excess == 0) return true;
    beta[absorbing_index] -= excess;
    corrections.add(active_.rows[absorbing_index], -excess);
    return true;
  }

  Variables& variables_;
  ActiveSet<T>& active_;
  const double epsilon_;
  KernelMatrix<T>& kernel_;
  std::vector<double> beta_, f_;  // of the active variables, at the previous call
  int age_ = 0;                   // calls since the objective last increased
};

}  // namespace cusvm::cpu
