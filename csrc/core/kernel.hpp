// The kernel formulas.
#pragma once

#include <cmath>

#include "core/host_device.hpp"

namespace cusvm {

// The values up to Precomputed equal those of LIBSVM's -t option.
enum class KernelType {
  Linear,
  Polynomial,
  Rbf,
  Sigmoid,
  Precomputed,
  Laplacian,
  ChiSquare,
  Intersection,
  Tanimoto,
  Cosine
};

// Returns true for the kernels that are not functions of a dot product. Each has its own formula in
// compute_column_term().
CUSVM_HOST_DEVICE constexpr bool has_custom_term(KernelType kernel_type) {
  return kernel_type >= KernelType::Laplacian && kernel_type <= KernelType::Intersection;
}

// Returns true for the kernels that divide x.z by a function of the rows' norms. All their values
// are 0 for a row of zeros.
CUSVM_HOST_DEVICE constexpr bool is_normalized(KernelType kernel_type) {
  return kernel_type == KernelType::Tanimoto || kernel_type == KernelType::Cosine;
}

// Returns true for the kernels of the form exp(-gamma * distance).
CUSVM_HOST_DEVICE constexpr bool is_radial(KernelType kernel_type) {
  return kernel_type == KernelType::Rbf || kernel_type == KernelType::Laplacian ||
         kernel_type == KernelType::ChiSquare;
}

struct Kernel {
  KernelType type;
  double gamma;
  double coef0;
  int degree;
};

struct ScalarMath {
  CUSVM_HOST_DEVICE static float exp2(float x) { return ::exp2f(x); }
  CUSVM_HOST_DEVICE static double exp2(double x) { return ::exp2(x); }
  CUSVM_HOST_DEVICE static float tanh(float x) { return ::tanhf(x); }
  CUSVM_HOST_DEVICE static double tanh(double x) { return ::tanh(x); }
  CUSVM_HOST_DEVICE static float absolute(float x) { return ::fabsf(x); }
  CUSVM_HOST_DEVICE static double absolute(double x) { return ::fabs(x); }
  template <class V>
  CUSVM_HOST_DEVICE static V divide(V a, V b) {
    return a / b;
  }
};

inline constexpr double kLog2E = 1.4426950408889634;

// The lower limit of the base-2 exponent. The resulting value is far below any rounding error, but
// large enough that products with it are not subnormal, which would be slow.
template <class T>
inline constexpr T kMinKernelExponent = kIsFloat32<T> ? -60 : -500;

// Adding this to a denominator makes 0 / 0 equal to 0.
template <class T>
inline constexpr T kMinNormal = T(kIsFloat32<T> ? 0x1p-126 : 0x1p-1022);

// Returns one column's term of the dot product (Linear), the distance or the intersection. V is T
// or a SIMD vector of T. The result is bitwise symmetric in x and z.
template <KernelType kType, class T, class Math = ScalarMath, class V>
CUSVM_HOST_DEVICE V compute_column_term(V x, V z) {
  if constexpr (kType == KernelType::Linear) return x * z;
  if constexpr (kType == KernelType::Rbf) return (x - z) * (x - z);
  if constexpr (kType == KernelType::Laplacian) return Math::absolute(x - z);
  if constexpr (kType == KernelType::ChiSquare) {
    return (x - z) * Math::divide(x - z, x + z + kMinNormal<T>);
  }
  if constexpr (kType == KernelType::Intersection) return minimum(x, z);
}

// Returns the factor that converts a sum of column terms to the `sum` of evaluate_kernel().
template <class T>
CUSVM_HOST_DEVICE T get_sum_factor(KernelType kernel_type) {
  return is_radial(kernel_type) ? T(-0.5) : T(1);
}

// Returns a sparse column's contribution to the `sum` of evaluate_kernel(). It is 0 if x or z is 0.
template <KernelType kType, class T, class Math = ScalarMath, class V>
CUSVM_HOST_DEVICE V compute_sparse_term(V x, V z) {
  const V term = compute_column_term<kType, T, Math>(x, z);
  if constexpr (is_radial(kType)) {
    return T(0.5) * (Math::absolute(x) + Math::absolute(z) - term);
  } else {
    return term;
  }
}

// Calls callback.operator()<type>() with the kernel type whose column terms are to be summed.
// kMayUseDirectSum is true for the dense part, where `uses_direct_sum` makes RBF sum (x - z)^2
// instead of x z.
template <bool kMayUseDirectSum, class Callback>
CUSVM_HOST_DEVICE void dispatch_term(KernelType kernel_type, bool uses_direct_sum,
                                     Callback callback) {
  using enum KernelType;
  if (kernel_type == Laplacian) return callback.template operator()<Laplacian>();
  if (kernel_type == ChiSquare) return callback.template operator()<ChiSquare>();
  if (kernel_type == Intersection) return callback.template operator()<Intersection>();
  if constexpr (kMayUseDirectSum) {
    if (uses_direct_sum) return callback.template operator()<Rbf>();
  }
  callback.template operator()<Linear>();
}

// Returns K(x, z) from the sum over the columns and the two rows' MatrixView::bias.
template <class T, class Math = ScalarMath, class V>
CUSVM_HOST_DEVICE V evaluate_kernel(const Kernel& kernel, V sum, V x_bias, V z_bias) {
  if (kernel.type == KernelType::Cosine) return sum * (x_bias * z_bias);
  if (kernel.type == KernelType::Tanimoto) {
    return Math::divide(sum, x_bias + z_bias - sum + kMinNormal<T>);
  }
  const V s = sum + (x_bias + z_bias);  // -distance / 2 for a radial kernel
  switch (kernel.type) {
    case KernelType::Rbf:
    case KernelType::Laplacian:
    case KernelType::ChiSquare: {
      // A distance that has overflowed is NaN here, and is mapped to the minimum exponent, which is
      // the correct limit. GCC emits single min and max instructions only if the limits are not
      // constants.
      const V zero = V{} + T(0 * kernel.gamma);
      const V exponent = maximum(s * T(2 * kLog2E * kernel.gamma), zero + kMinKernelExponent<T>);
      return Math::exp2(minimum(exponent, zero));
    }
    case KernelType::Polynomial: {
      V base = s * T(kernel.gamma) + T(kernel.coef0);
      V power = V{} + T(1);
      for (int bits = kernel.degree; bits > 0; bits /= 2, base *= base) {
        if (bits % 2) power *= base;
      }
      return power;
    }
    case KernelType::Sigmoid:
      // A float32 sum that has overflowed may have the wrong sign. The second term makes its value
      // NaN, so that it is recomputed in float64.
      return Math::tanh(s * T(kernel.gamma) + T(kernel.coef0)) + (kIsFloat32<T> ? s - s : V{});
    default:
      return s;
  }
}

}  // namespace cusvm
