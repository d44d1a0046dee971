#include "core/problem.hpp"

#include <algorithm>
#include <string>

#include "core/compensated_sum.hpp"
#include "core/rounding.hpp"

namespace cusvm {
namespace {

bool is_sign_allowed(BoundType bound_type, double beta) {
  return bound_type == BoundType::Either ||
         bound_type == (beta > 0 ? BoundType::Positive : BoundType::Negative);
}

double compute_bound(const Batch& batch, const RowSpan& span, int row, int path_index) {
  return batch.path[path_index] * span.scale * batch.bound[row];
}

// Writes the starting point to `beta` [variable]. A problem may have a span for each row, so the
// search for each coefficient's span continues cyclically from the previous match.
void scatter_initial_coefs(const Problem& problem, std::span<double> beta) {
  size_t span_index = 0;
  int offset = 0;
  for (const DualCoef& coef : problem.initial_coefs) {
    if (coef.beta == 0) continue;
    for (size_t visited_count = 0;; ++visited_count) {
      if (visited_count == problem.spans.size()) {
        throw std::invalid_argument("The starting point has beta=" + std::to_string(coef.beta) +
                                    " at row " + std::to_string(coef.row) +
                                    ", but the problem has no variable of that sign for the row.");
      }
      const RowSpan& span = problem.spans[span_index];
      if (span.begin <= coef.row && coef.row < span.end &&
          is_sign_allowed(span.bound_type, coef.beta)) {
        beta[offset + coef.row - span.begin] = coef.beta;
        break;
      }
      span_index = (span_index + 1) % problem.spans.size();
      offset = span_index == 0 ? 0 : offset + span.end - span.begin;
    }
  }
}

// As in LIBSVM, rho is the mean gradient of the free variables or, if there are none, the midpoint
// of its feasible interval. The gradients are clamped to within `tolerance` of their median. That
// changes nothing at convergence, but float64 may be unable to resolve the gradient of an outlier.
double compute_rho(const Variables& variables, int constraint, double epsilon, double tolerance) {
  std::vector<double> gradients;
  gradients.reserve(variables.end(constraint) - variables.begin(constraint));
  for (int i = variables.begin(constraint); i < variables.end(constraint); ++i) {
    if (is_free(variables.beta[i], variables.lower[i], variables.upper[i])) {
      gradients.push_back(variables.f[i] +
                          get_up_offset<double>(variables.beta[i], variables.upper[i], epsilon));
    }
  }
  if (!gradients.empty() && is_all_finite(gradients)) {
    std::vector<double> partitioned = gradients;
    const auto median = partitioned.begin() + partitioned.size() / 2;
    std::ranges::nth_element(partitioned, median);
    double total = 0;
    for (double gradient : gradients)
      total += std::clamp(gradient, *median - tolerance, *median + tolerance);
    return total / gradients.size();
  }
  const GradientBounds bounds = variables.compute_bounds(constraint, epsilon);
  if (!bounds.has_up()) return bounds.has_low() ? bounds.max_low : 0;
  return bounds.has_low() ? bounds.midpoint() : bounds.min_up;
}

}  // namespace

int Problem::size() const {
  int variable_count = 0;
  for (const RowSpan& span : spans) variable_count += span.end - span.begin;
  return variable_count;
}

std::vector<DualCoef> Problem::get_net_initial_coefs() const {
  std::vector<DualCoef> sorted_coefs = initial_coefs, net_coefs;
  std::ranges::stable_sort(sorted_coefs, {}, &DualCoef::row);
  for (const DualCoef& coef : sorted_coefs) {
    if (net_coefs.empty() || net_coefs.back().row != coef.row) net_coefs.push_back({coef.row, 0});
    net_coefs.back().beta += coef.beta;
  }
  std::erase_if(net_coefs, [](const DualCoef& coef) { return coef.beta == 0; });
  return net_coefs;
}

Variables::Variables(const Batch& batch, const Problem& problem, int path_index)
    : linear(batch.linear.subspan(problem.linear_offset, batch.rows.size())) {
  const int variable_count = problem.size();
  row.resize(variable_count);
  for (auto* values : {&lower, &upper, &beta, &f}) values->resize(variable_count);
  second_constraint_start = variable_count;
  int i = 0;
  for (const RowSpan& span : problem.spans) {
    if (batch.has_two_constraints && span.bound_type == BoundType::Negative) {
      second_constraint_start = std::min(second_constraint_start, i);
    }
    for (int r = span.begin; r < span.end; ++r, ++i) {
      row[i] = r;
      const double bound = problem.is_held_out(r) ? 0 : compute_bound(batch, span, r, path_index);
      lower[i] = is_sign_allowed(span.bound_type, -1) ? -bound : 0;
      upper[i] = is_sign_allowed(span.bound_type, +1) ? bound : 0;
      f[i] = linear[r];
    }
  }
  scatter_initial_coefs(problem, beta);
}

// Coefficients at a bound tend to stay there. If there are many, all coefficients are scaled with
// the bounds, which preserves the equality constraints and requires no kernel values.
double Variables::advance_to(const Batch& batch, const Problem& problem, int path_index) {
  int support_count = 0, bounded_count = 0;
  for (int i = 0; i < size(); ++i) {
    support_count += beta[i] != 0;
    bounded_count += beta[i] != 0 && !is_free(beta[i], lower[i], upper[i]);
  }
  constexpr double kMinBoundedFraction = 0.7;  // of the support vectors
  const double factor = bounded_count > kMinBoundedFraction * support_count
                            ? batch.path[path_index] / batch.path[path_index - 1]
                            : 1;
  int i = 0;
  for (const RowSpan& span : problem.spans) {
    for (int r = span.begin; r < span.end; ++r, ++i) {
      const bool stays_bounded =
          factor != 1 && beta[i] != 0 && !is_free(beta[i], lower[i], upper[i]);
      const double bound = compute_bound(batch, span, r, path_index);
      if (lower[i] < 0) lower[i] = -bound;
      if (upper[i] > 0) upper[i] = bound;
      beta[i] = stays_bounded ? std::copysign(bound, beta[i])
                              : std::clamp(factor * beta[i], -bound, bound);
      if (factor != 1) f[i] = factor * (f[i] - linear[r]) + linear[r];
    }
  }
  return factor;
}

GradientBounds Variables::compute_bounds(int constraint, double epsilon,
                                         std::span<const double> errors) const {
  GradientBounds bounds;
  for (int i = begin(constraint); i < end(constraint); ++i) {
    const double error = errors.empty() ? 0 : errors[i];
    bounds.include(f[i] + get_up_offset<double>(beta[i], upper[i], epsilon) - error,
                   f[i] + get_low_offset<double>(beta[i], lower[i], epsilon) + error);
  }
  return bounds;
}

double Variables::compute_gap(double epsilon, std::span<const double> errors) const {
  return std::max(
      {compute_bounds(0, epsilon, errors).gap(), compute_bounds(1, epsilon, errors).gap(), 0.0});
}

std::vector<double> Variables::recompute_linear_gradient(const Batch& batch) {
  std::vector<CompensatedSum> weights(batch.input.column_count);
  for (const DualCoef& coef : get_nonzero_coefs(beta)) {
    batch.input.for_each_value(batch.rows[coef.row],
                               [&](int c, double x) { weights[c].add(coef.beta, x); });
  }
  std::vector<double> errors(size());
  for (int i = 0; i < size(); ++i) {
    f[i] = linear[row[i]];
    batch.input.for_each_value(batch.rows[row[i]], [&](int c, double x) {
      const double term = weights[c].value() * x;
      f[i] += term;
      errors[i] += 2 * kRoundoff<double> * std::abs(term);
    });
  }
  return errors;
}

double Variables::compute_duality_gap(const Batch& batch, double rho) const {
  double gap = 0, objective = 0;
  for (int i = 0; i < size(); ++i) {
    const double gradient = f[i] - rho, l1_term = batch.epsilon * std::abs(beta[i]);
    const double min_term = std::min(
        {0.0, upper[i] * (gradient + batch.epsilon), lower[i] * (gradient - batch.epsilon)});
    gap += beta[i] * gradient + l1_term - min_term;
    objective -= beta[i] * (f[i] + linear[row[i]]) / 2 + l1_term;
  }
  return gap / objective;
}

std::vector<DualCoef> Variables::get_nonzero_coefs(std::span<const double> values) const {
  std::vector<DualCoef> coefs;
  coefs.reserve(size() - std::ranges::count(values, 0.0));
  for (int i = 0; i < size(); ++i) {
    if (values[i] != 0) coefs.push_back({row[i], values[i]});
  }
  return coefs;
}

Solution Variables::build_solution(const Batch& batch, const Problem& problem,
                                   const SolverState& state) const {
  Solution result;
  result.dual_coefs = get_nonzero_coefs(beta);
  int i = 0;
  for (const RowSpan& span : problem.spans) {
    for (auto probe = std::ranges::lower_bound(batch.probe_rows, span.begin);
         probe != batch.probe_rows.end() && *probe < span.end; ++probe) {
      result.probes.push_back(
          {int(probe - batch.probe_rows.begin()), f[i + *probe - span.begin] - linear[*probe]});
    }
    for (int r = span.begin; r < span.end; ++r, ++i) {
      result.mean_score += (f[i] - linear[r]) / size();
      result.squared_norm += beta[i] * (f[i] - linear[r]);
      if (problem.is_held_out(r)) result.scores.push_back(f[i] - linear[r]);
    }
  }
  for (int constraint : {0, 1}) {
    result.rho[constraint] = compute_rho(*this, constraint, batch.epsilon, problem.tolerance);
  }
  result.rounding_error = std::sqrt(std::max(state.squared_error, 0.0));
  result.gap = std::max(state.gap, 0.0) + state.rounding_allowance;
  result.step_count = state.step_count;
  result.serial_step_count = state.serial_step_count;
  result.status = is_all_finite(f) ? state.status : Status::Overflow;
  return result;
}

}  // namespace cusvm
