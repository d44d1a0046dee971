// Shrinking: the active variables, stored contiguously, and a stack of the shrunk ones.
#pragma once

#include "cpu/kernel_matrix.hpp"

namespace cusvm::cpu {

// Deliberately low, because a parallel scan also moves cache lines between cores.
inline constexpr double kScanCyclesPerVariable = 0.5;

// The gradient of an active variable is stored here, and that of a shrunk one in Variables::f.
template <class T>
class ActiveSet {
 public:
  std::vector<int> variable_indices, rows;
  // Padded by kPadding. The offsets are defined in core/smo_step.hpp.
  std::vector<double> f, up_offset, low_offset;
  int second_constraint_start = 0;

  ActiveSet(Variables& variables, double epsilon, KernelMatrix<T>& kernel)
      : variables_(variables), epsilon_(epsilon), kernel_(kernel) {
    variable_indices.resize(variables_.size());
    std::iota(variable_indices.begin(), variable_indices.end(), 0);
    gather();
  }

  int size() const { return int(variable_indices.size()); }
  int begin(int constraint) const { return constraint == 0 ? 0 : second_constraint_start; }
  int end(int constraint) const { return constraint == 0 ? second_constraint_start : size(); }
  bool is_unshrunk() const { return levels_.empty(); }
  double last_shrink_gap() const { return levels_.back().gap; }

  void update_offsets(int k) {
    const int i = variable_indices[k];
    up_offset[k] = get_up_offset<double>(variables_.beta[i], variables_.upper[i], epsilon_);
    low_offset[k] = get_low_offset<double>(variables_.beta[i], variables_.lower[i], epsilon_);
  }

  // Removes the shrinkable variables as a new level, if there are enough of them. `bounds` has an
  // element for each constraint. Returns whether the set changed.
  bool shrink(const GradientBounds* bounds, double gap, ThreadPool& pool) {
    const auto for_each_variable = [&](int range_begin, int range_end, auto function) {
      for (int constraint = 0; constraint < 2; ++constraint) {
        for (int k = std::max(begin(constraint), range_begin),
                 last = std::min(end(constraint), range_end);
             k < last; ++k) {
          function(k, bounds[constraint].is_shrinkable(f[k] + up_offset[k], f[k] + low_offset[k]));
        }
      }
    };
    std::atomic<int> shrinkable_count = 0;
    pool.parallel_for(size(), kScanCyclesPerVariable, [&](int64_t range_begin, int64_t range_end) {
      int count = 0;
      for_each_variable(int(range_begin), int(range_end),
                        [&](int, bool is_shrinkable) { count += is_shrinkable; });
      shrinkable_count += count;
    });
    if (!is_worth_shrinking(size() - shrinkable_count, size())) return false;

    store_gradient();
    ShrinkLevel& level = levels_.emplace_back();
    level.gap = gap;
    for_each_variable(0, size(), [&](int k, bool is_shrinkable) {
      (is_shrinkable ? level.shrunk : level.kept).push_back(variable_indices[k]);
    });
    for (int i : level.kept) level.kept_beta.push_back(variables_.beta[i]);
    variable_indices = level.kept;
    gather();
    return true;
  }

  // Reactivates the last level. Its gradient lacks only the net change of beta since it was shrunk.
  void unshrink() {
    const ShrinkLevel& level = levels_.back();
    BetaDeltas deltas;
    for (size_t k = 0; k < level.kept.size(); ++k) {
      deltas.add(variables_.row[level.kept[k]],
                 variables_.beta[level.kept[k]] - level.kept_beta[k]);
    }
    std::vector<int> targets;
    for (int i : level.shrunk) targets.push_back(variables_.row[i]);
    std::vector<double> delta_f(targets.size());
    kernel_.add_product(deltas, targets, delta_f.data());
    for (size_t k = 0; k < targets.size(); ++k) variables_.f[level.shrunk[k]] += delta_f[k];

    store_gradient();
    variable_indices.resize(level.kept.size() + level.shrunk.size());
    std::ranges::merge(level.kept, level.shrunk, variable_indices.begin());
    levels_.pop_back();
    gather();
  }

  void store_gradient() {
    for (int k = 0; k < size(); ++k) variables_.f[variable_indices[k]] = f[k];
  }

  // Returns the position of the first active variable whose index is at least `i`.
  int find_position(int i) const {
    return int(std::ranges::lower_bound(variable_indices, i) - variable_indices.begin());
  }

 private:
  struct ShrinkLevel {
    std::vector<int> shrunk, kept;
    std::vector<double> kept_beta;
    double gap;
  };

  void gather() {
    rows.resize(size());
    for (auto* values : {&f, &up_offset, &low_offset}) values->resize(size() + kPadding);
    for (int k = 0; k < size(); ++k) {
      rows[k] = variables_.row[variable_indices[k]];
      f[k] = variables_.f[variable_indices[k]];
      update_offsets(k);
    }
    second_constraint_start = find_position(variables_.second_constraint_start);
  }

  Variables& variables_;
  const double epsilon_;
  KernelMatrix<T>& kernel_;
  std::vector<ShrinkLevel> levels_;
};

}  // namespace cusvm::cpu
