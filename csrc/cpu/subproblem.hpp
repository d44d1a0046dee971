// A working set, laid out for the SMO loop.
#pragma once

#include "cpu/active_set.hpp"

namespace cusvm::cpu {

template <class T>
class Subproblem {
 public:
  // Copies the active variables at `positions`, and computes their kernel matrix. Each constraint's
  // variables are padded to whole vectors.
  void load(Indices positions, const ActiveSet<T>& active, const Variables& variables,
            const GradientBounds* bounds, KernelMatrix<T>& kernel) {
    active_positions.clear();
    for (int constraint = 0; constraint < 2; ++constraint) {
      for (int k : positions) {
        if (active.begin(constraint) <= k && k < active.end(constraint))
          active_positions.push_back(k);
      }
      active_positions.resize(round_up(active_positions.size(), kPadding), kInvalidIndex);
      if (constraint == 0) second_constraint_start_ = size();
    }
    if (second_constraint_start_ == 0) second_constraint_start_ = size();
    for (auto* values : {&f_, &up_offset_, &low_offset_, &diagonal_}) values->resize(size());
    for (auto* values : {&beta, &lower_, &upper_}) values->assign(size(), 0);
    std::vector<int> rows(size(), active.rows[positions[0]]);
    for (int b = 0; b < size(); ++b) {
      f_[b] = 0;
      if (const int k = active_positions[b]; k != kInvalidIndex) {
        const int i = active.variable_indices[k];
        rows[b] = active.rows[k];
        f_[b] = T(active.f[k] - bounds[k >= active.second_constraint_start].shift());
        beta[b] = variables.beta[i];
        lower_[b] = variables.lower[i];
        upper_[b] = variables.upper[i];
      }
    }
    kernel_.resize(size_t(size()) * stride());
    if (rows != previous_rows_) kernel.compute_submatrix(rows, kernel_.data(), stride());
    previous_rows_ = std::move(rows);
    for (int b = 0; b < size(); ++b) diagonal_[b] = kernel_[b * stride() + b];
  }

  // Runs SMO on `beta`, and returns the number of steps.
  int solve(const Ops<T>& ops, double epsilon, double target_gap, int max_steps) {
    for (int b = 0; b < size(); ++b) {
      up_offset_[b] = get_up_offset<T>(beta[b], upper_[b], epsilon);
      low_offset_[b] = get_low_offset<T>(beta[b], lower_[b], epsilon);
    }
    return ops.run_smo(
        {size(), second_constraint_start_, kernel_.data(), stride(), diagonal_.data(), f_.data(),
         up_offset_.data(), low_offset_.data(), beta.data(), lower_.data(), upper_.data(), epsilon},
        T(target_gap), max_steps);
  }

  // Updates `f` from the subproblem's own kernel matrix, which must cover all the active variables.
  // `deltas.rows` are indices within the subproblem.
  void update_gradient(const Ops<T>& ops, const BetaDeltas& deltas, double* f) const {
    std::vector<const T*> kernel_rows;
    kernel_rows.reserve(deltas.rows.size());
    for (int b : deltas.rows) kernel_rows.push_back(&kernel_[b * stride()]);
    std::vector<double> delta_f(size());
    ops.accumulate_kernel_rows(kernel_rows.data(), deltas.values.data(), int(kernel_rows.size()),
                               nullptr, 0, size(), delta_f.data());
    for (int b = 0; b < size(); ++b) {
      if (active_positions[b] != kInvalidIndex) f[active_positions[b]] += delta_f[b];
    }
  }

  int size() const { return int(active_positions.size()); }

  static constexpr int kInvalidIndex = -1;
  std::vector<int> active_positions;  // kInvalidIndex for padding
  std::vector<double> beta;

 private:
  // An odd multiple of kPadding, so that a tile's rows do not map to the same hardware cache sets.
  int stride() const { return size() | kPadding; }

  int second_constraint_start_ = 0;
  Buffer<T> kernel_, f_, up_offset_, low_offset_, diagonal_;
  std::vector<double> lower_, upper_;
  std::vector<int> previous_rows_;
};

}  // namespace cusvm::cpu
