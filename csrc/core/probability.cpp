#include "core/probability.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace cusvm {
namespace {

// The cross-entropy of a sigmoid, with its gradient and Hessian in (a, b).
struct SigmoidLoss {
  static constexpr double kRidge = 1e-12;  // keeps the Hessian invertible when scores are all equal
  double value = 0, da = 0, db = 0, daa = kRidge, dab = 0, dbb = kRidge;

  void add(Sigmoid sigmoid, double score, double target, double count) {
    const double z = sigmoid.a * score + sigmoid.b, exp_term = std::exp(-std::abs(z));
    const double p = (z >= 0 ? exp_term : 1) / (1 + exp_term), curvature = count * p * (1 - p);
    value += count * ((target - (z < 0)) * z + std::log(1 + exp_term));
    da += count * score * (target - p);
    db += count * (target - p);
    daa += score * score * curvature;
    dab += score * curvature;
    dbb += curvature;
  }
};

// Minimises p' Q p over the simplex by coordinate descent. `q` is [k][k], `p` is [k], and `qp` is
// scratch memory for Q p.
void minimise_on_simplex(const std::vector<double>& q, int k, double* p, std::vector<double>& qp) {
  std::fill_n(p, k, 1.0 / k);
  for (int sweep = 0; sweep < std::max(100, k); ++sweep) {
    std::ranges::fill(qp, 0);
    for (int b = 0; b < k; ++b) {
      for (int a = 0; a < k; ++a) qp[a] += q[size_t(b) * k + a] * p[b];
    }
    double pqp = std::inner_product(qp.begin(), qp.end(), p, 0.0);
    if (std::ranges::all_of(qp, [&](double x) { return std::abs(x - pqp) < 0.005 / k; })) return;
    for (int a = 0; a < k; ++a) {
      const double* row = &q[size_t(a) * k];
      const double step = (pqp - qp[a]) / row[a], normaliser = 1 / (1 + step);
      pqp = (pqp + step * (step * row[a] + 2 * qp[a])) * normaliser * normaliser;
      p[a] += step;
      for (int b = 0; b < k; ++b) {
        qp[b] = (qp[b] + step * row[b]) * normaliser;
        p[b] *= normaliser;
      }
    }
  }
}

Sigmoid fit_standardised_scores(std::span<const double> scores, std::span<const bool> is_positive,
                                std::span<const double> counts) {
  double positive_count = 0, negative_count = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    (is_positive[i] ? positive_count : negative_count) += counts[i];
  }
  // Laplace smoothing keeps the targets away from 0 and 1, so separable scores give a finite `a`.
  const double targets[2] = {1 / (negative_count + 2), (positive_count + 1) / (positive_count + 2)};
  const auto compute_loss = [&](Sigmoid sigmoid) {
    SigmoidLoss loss;
    for (size_t i = 0; i < scores.size(); ++i) {
      loss.add(sigmoid, scores[i], targets[is_positive[i]], counts[i]);
    }
    return loss;
  };
  Sigmoid best{0, std::log((negative_count + 1) / (positive_count + 1))};
  SigmoidLoss best_loss = compute_loss(best);
  for (int iteration = 0; iteration < 100; ++iteration) {
    const double determinant = best_loss.daa * best_loss.dbb - best_loss.dab * best_loss.dab;
    const double delta_a =
        (best_loss.dab * best_loss.db - best_loss.dbb * best_loss.da) / determinant;
    const double delta_b =
        (best_loss.dab * best_loss.da - best_loss.daa * best_loss.db) / determinant;
    const double directional_derivative = best_loss.da * delta_a + best_loss.db * delta_b;
    if (!(directional_derivative < -1e-7)) break;
    for (double step_length = 1;; step_length /= 2) {
      if (step_length < 1e-10) return best;
      const Sigmoid trial{best.a + step_length * delta_a, best.b + step_length * delta_b};
      if (const SigmoidLoss loss = compute_loss(trial);
          loss.value < best_loss.value + 1e-4 * step_length * directional_derivative) {
        best = trial;
        best_loss = loss;
        break;
      }
    }
  }
  return best;
}

}  // namespace

// The scores are standardised first. With a small C or gamma they are nearly equal, and the Newton
// system would be singular.
Sigmoid fit_sigmoid(std::span<const double> scores, std::span<const bool> is_positive,
                    std::span<const double> counts) {
  // Below this, the scores differ only by rounding errors.
  constexpr double kMinStandardDeviation = 1e-9;
  const double mean = std::accumulate(scores.begin(), scores.end(), 0.0) / scores.size();
  double sum_of_squares = 0;
  for (double score : scores) sum_of_squares += (score - mean) * (score - mean);
  const double standard_deviation = std::sqrt(sum_of_squares / scores.size());
  const double factor = standard_deviation > kMinStandardDeviation ? 1 / standard_deviation : 0;
  std::vector<double> standardised_scores;
  for (double score : scores) standardised_scores.push_back((score - mean) * factor);
  const Sigmoid sigmoid = fit_standardised_scores(standardised_scores, is_positive, counts);
  return {sigmoid.a * factor, sigmoid.b - sigmoid.a * factor * mean};
}

void couple_pairwise_probabilities(std::span<const double> pairwise, int class_count,
                                   double* probabilities) {
  const size_t k = class_count;
  std::vector<double> q(k * k), qp(k);
  for (auto next = pairwise.begin(); next != pairwise.end(); probabilities += k) {
    for (size_t a = 0; a < k; ++a) q[a * k + a] = 0;
    for (size_t a = 0; a < k; ++a) {
      for (size_t b = a + 1; b < k; ++b) {
        const double probability_a = *next++, probability_b = 1 - probability_a;
        q[a * k + a] += probability_b * probability_b;
        q[b * k + b] += probability_a * probability_a;
        q[a * k + b] = q[b * k + a] = -probability_a * probability_b;
      }
    }
    minimise_on_simplex(q, class_count, probabilities, qp);
  }
}

}  // namespace cusvm
