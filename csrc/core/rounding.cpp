#include "core/rounding.hpp"

#include <bit>
#include <limits>

namespace cusvm {
namespace {

// The pair selection squares values up to this limit, and the squares must be finite.
template <class T>
constexpr double kMaxMagnitude = kIsFloat32<T> ? 1e15 : 1e150;

// Typical errors in units of the roundoff. Worst-case bounds would be far too pessimistic. The
// tests compare the estimate with float64 results.
constexpr double kInputError = 0.5;          // rounding the input changes the distance
constexpr double kCancellationError = 0.25;  // the expanded distance loses the norms' last bits
constexpr double kProductError = 2;          // a dot product, before the kernel function
constexpr double kTanhError = 6;             // tanh is computed as a quotient of exponentials
// Both kernels also round the rows' norms. The Tanimoto quotient doubles a product's error.
constexpr double kCosineError = kProductError + 2;
constexpr double kTanimotoError = 2 * kProductError + 2;
// The ratio of the norm of a precomputed row to one of its larger values.
constexpr double kPrecomputedNormRatio = 8;

// Beyond this argument tanh is saturated, unless the terms cancel, which is then too improbable.
constexpr double kMaxFloat64TanhArgument = 1e6;
// The constants above cover this many duplicates of a row.
constexpr double kMaxCoveredDuplicates = 12;

// Returns the estimated error of a row's kernel values, in units of the roundoff.
template <class T>
double estimate_error_scale(const Kernel& kernel, Norm norm, double max_norm,
                            bool uses_direct_sum) {
  const double total_norm = norm.dense + norm.sparse;
  const double max_product = std::sqrt(total_norm) * std::sqrt(max_norm);  // bounds |x.z|
  // The float64 rows of a direct sum equal the input; see Layout::remove_lossy_shifts().
  const double rounded_norm = !kIsFloat32<T> && uses_direct_sum ? norm.sparse : total_norm;
  switch (kernel.type) {
    case KernelType::Rbf:
    case KernelType::ChiSquare: {
      // The terms are the errors of the exponential, of the rounded input, and of cancellation in
      // the expanded distance. Only nearby rows have significant kernel values, and they have about
      // the same norm.
      const double expanded_norm = uses_direct_sum ? norm.sparse : total_norm;
      return 1 + kInputError * std::sqrt(kernel.gamma * rounded_norm) +
             kCancellationError * kernel.gamma * expanded_norm;
    }
    case KernelType::Laplacian:
      return 1 + kernel.gamma * kInputError * rounded_norm;
    case KernelType::Intersection:
      return (kProductError + 1) * total_norm;
    case KernelType::Cosine:
      return kCosineError;
    case KernelType::Tanimoto: {
      const bool is_in_range =
          total_norm == 0 || std::abs(std::log2(total_norm)) <= 2 * kMaxTanimotoExponent<T>;
      return is_in_range ? kTanimotoError : INFINITY;
    }
    case KernelType::Polynomial:
      return (kProductError + kernel.degree) *
             std::pow(kernel.gamma * max_product + std::abs(kernel.coef0), kernel.degree);
    case KernelType::Sigmoid:
      return kTanhError +
             kProductError * std::min(kIsFloat32<T> ? INFINITY : kMaxFloat64TanhArgument,
                                      kernel.gamma * max_product);
    case KernelType::Linear:
      return (kProductError + 1) * max_product;
    default:
      return std::sqrt(total_norm) / kPrecomputedNormRatio;
  }
}

}  // namespace

// The rows are counted in a hash table, whose few collisions stay below kMaxCoveredDuplicates.
void scale_duplicate_errors(std::span<const Norm> norms, std::span<double> errors) {
  std::vector<int> counts(norms.size());
  const auto get_count = [&](const Norm& norm) -> int& {
    const uint64_t bits = std::bit_cast<uint64_t>(norm.checksum);
    return counts[((bits ^ bits >> 32) * 0x9e3779b97f4a7c15 >> 32) * counts.size() >> 32];
  };
  for (const Norm& norm : norms) ++get_count(norm);
  for (size_t i = 0; i < norms.size(); ++i) {
    errors[i] *= std::sqrt(std::max(get_count(norms[i]) / kMaxCoveredDuplicates, 1.0));
  }
}

double find_inlier_maximum(std::vector<double> values) {
  constexpr double kQuantile = 0.9;
  constexpr double kMaxInlierRatio = 1e4;  // to the value at kQuantile
  std::erase(values, 0);
  if (values.empty()) return 0;
  const auto quantile = values.begin() + int64_t(kQuantile * (values.size() - 1));
  std::ranges::nth_element(values, quantile);
  std::erase_if(values, [limit = kMaxInlierRatio * *quantile](double x) { return x > limit; });
  return std::ranges::max(values);
}

template <class T>
std::vector<double> estimate_kernel_errors(const Kernel& kernel, std::span<const Norm> norms,
                                           bool uses_direct_sum, bool covers_outliers) {
  std::vector<double> total_norms{0};
  for (const Norm& norm : norms) total_norms.push_back(norm.dense + norm.sparse);
  const double max_norm = std::ranges::max(total_norms);
  const double max_target_norm =
      covers_outliers ? max_norm : find_inlier_maximum(std::move(total_norms));
  // These kernels have the correct limit if a distance or a product overflows.
  const bool is_saturating = !kIsFloat32<T> && (kernel.type == KernelType::Sigmoid ||
                                                (is_radial(kernel.type) && uses_direct_sum));
  constexpr double kHeadroom = 8;  // a distance adds up four such terms, and is then doubled
  const double max_factor = std::numeric_limits<T>::max() / kHeadroom;
  const bool is_in_range = (is_saturating || max_norm < max_factor) && kernel.gamma < max_factor &&
                           (!kIsFloat32<T> || kernel.gamma < kMaxMagnitude<T>);
  std::vector<double> errors;
  errors.reserve(norms.size());
  for (const Norm& norm : norms) {
    const double scale = estimate_error_scale<T>(kernel, norm, max_target_norm, uses_direct_sum);
    errors.push_back(is_in_range && scale < kMaxMagnitude<T> ? kRoundoff<T> * scale : INFINITY);
  }
  return errors;
}

template std::vector<double> estimate_kernel_errors<float>(const Kernel&, std::span<const Norm>,
                                                           bool, bool);
template std::vector<double> estimate_kernel_errors<double>(const Kernel&, std::span<const Norm>,
                                                            bool, bool);

}  // namespace cusvm
