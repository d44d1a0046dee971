#include "linear/squared_loss.hpp"

namespace cusvm::linear {
namespace {

constexpr int kMaxHessianWidth = 3072;
// The rows of one parallel update have about this many values, so that they stay in the cache.
constexpr int kBatchValueCount = 1 << 19;

}  // namespace

SquaredLoss::SquaredLoss(const Problem& problem)
    : problem_(problem),
      rows_(problem.rows),
      scores_(rows_.count()),
      changes_(rows_.count()),
      residuals_(rows_.count()),
      is_in_hessian_(rows_.count()) {
  move_by(0);
}

Derivatives SquaredLoss::evaluate_at(double length) const {
  const LossView loss{problem_.lower.data(), problem_.upper.data(), problem_.cost.data()};
  return rows_.loops.evaluate_loss(loss, scores_.data(), changes_.data(), rows_.count(), length);
}

void SquaredLoss::move_by(double length) {
  add_scaled(scores_, length, changes_);
  active_rows_.resize(rows_.count());
  size_t active_count = 0, changed_count = 0;
  for (int i = 0, count = rows_.count(); i < count; ++i) {
    const bool is_row_active = is_active(i);
    active_rows_[active_count] = i;
    active_count += is_row_active;
    changed_count += is_row_active != is_in_hessian_[i];
  }
  changed_count_ = changed_count;
  active_rows_.resize(active_count);
  curvatures_.resize(active_count);
  double value = 0;
  for (size_t k = 0; k < active_count; ++k) {
    const int i = active_rows_[k];
    const double residual =
        scores_[i] - std::min(std::max(scores_[i], problem_.lower[i]), problem_.upper[i]);
    curvatures_[k] = 2 * problem_.cost[i];
    residuals_[k] = curvatures_[k] * residual;
    value += residuals_[k] * residual;
  }
  value_ = value / 2;
  gradient_ = rows_.sum_rows(active_rows_, residuals_, rows_.loops.add_rows);
}

double SquaredLoss::estimate_hessian_cycles() const {
  if (rows_.width() > kMaxHessianWidth) return INFINITY;
  return std::min(changed_count_, active_rows_.size()) * rows_.outer_product_cycles();
}

const Vector& SquaredLoss::update_hessian() {
  if (hessian_.empty() || changed_count_ >= active_rows_.size()) {
    hessian_.assign(size_t(rows_.width()) * rows_.width(), 0);
    std::ranges::fill(is_in_hessian_, 0);
  }
  std::vector<int> changed_rows;
  Vector coef;
  for (int i = 0, count = rows_.count(); i < count; ++i) {
    if (is_active(i) == is_in_hessian_[i]) continue;
    is_in_hessian_[i] ^= 1;
    changed_rows.push_back(i);
    coef.push_back((is_in_hessian_[i] ? 2 : -2) * problem_.cost[i]);
  }
  changed_count_ = 0;
  add_outer_products(rows_, rows_.view(), changed_rows, coef.data(), rows_.outer_product_cycles(),
                     0, hessian_.data());
  return hessian_;
}

void add_outer_products(const Rows& rows, const RowsView& view, Indices indices, const double* coef,
                        double cycles_per_index, int first_row, double* matrix) {
  const size_t batch_size = kBatchValueCount / view.width;
  const int row_count = view.width - first_row;
  for (size_t first = 0; first < indices.size(); first += batch_size) {
    const int count = int(std::min(batch_size, indices.size() - first));
    const auto update_rows = [&](int begin, int end) {
      rows.loops.add_outer_products(view, indices.data() + first, count, coef + first,
                                    first_row + begin, first_row + end, matrix);
    };
    rows.pool.throw_if_cancelled();
    rows.pool.parallel_for(row_count, count * cycles_per_index / row_count, update_rows,
                           kStripRows);
  }
}

}  // namespace cusvm::linear
