// The squared loss at a moving point, with its gradient and its Hessian.
#pragma once

#include "linear/problem.hpp"

namespace cusvm::linear {

// The loss is piecewise quadratic. Only the active rows, whose scores are outside their intervals,
// contribute to it.
class SquaredLoss {
 public:
  // Starts at w = 0.
  explicit SquaredLoss(const Problem& problem);

  double value() const { return value_; }
  const Vector& gradient() const { return gradient_; }
  const std::vector<int>& active_rows() const { return active_rows_; }
  // The loss's second derivative in each active row's score.
  const Vector& curvatures() const { return curvatures_; }

  // Sets the direction to which the next two methods refer.
  void set_direction(const Vector& direction) { rows_.multiply(direction, changes_); }
  Derivatives evaluate_at(double length) const;
  void move_by(double length);

  // Returns the cost of update_hessian(), which is infinite if the matrix is too large to store.
  double estimate_hessian_cycles() const;
  // Returns the Hessian [width][width], of which only the upper triangle is valid.
  const Vector& update_hessian();

 private:
  bool is_active(int row) const {
    return (scores_[row] < problem_.lower[row]) | (scores_[row] > problem_.upper[row]);
  }

  const Problem& problem_;
  const Rows& rows_;
  double value_;
  Vector scores_, changes_, residuals_, gradient_, curvatures_, hessian_;
  std::vector<int> active_rows_;
  std::vector<uint8_t> is_in_hessian_;
  size_t changed_count_;  // the rows for which is_in_hessian_ differs from is_active()
};

// Loops::add_outer_products for the matrix rows from `first_row` on, in parallel.
void add_outer_products(const Rows& rows, const RowsView& view, Indices indices, const double* coef,
                        double cycles_per_index, int first_row, double* matrix);

}  // namespace cusvm::linear
