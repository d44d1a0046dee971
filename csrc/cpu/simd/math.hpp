// The elementary functions of the kernel formulas, on vectors, with an error of about one rounding.
#pragma once

#include "core/kernel.hpp"
#include "cpu/simd/vector.hpp"

namespace cusvm::cpu {
namespace {

template <class T>
struct VectorMath {
  using V = Vec<T>;
  using Unsigned = Vec<std::make_unsigned_t<Integer<T>>>;

  CUSVM_INLINE static V absolute(V x) { return V(Unsigned(x) & ~Unsigned(-V{})); }
  CUSVM_INLINE static V divide(V a, V b) { return a / b; }

  // 2^x for |x| <= 1/2: 1 + x q(x), where q interpolates at Chebyshev nodes. Exactly 1 at zero.
  CUSVM_INLINE static V exp2_near_zero(V x) {
    const auto evaluate_horner = [x](T leading_coef, auto... other_coefs) CUSVM_INLINE {
      V sum = broadcast(leading_coef);
      ((sum = sum * x + T(other_coefs)), ...);
      return sum;
    };
    if constexpr (kIsFloat32<T>) {
      return evaluate_horner(1.5453163e-4, 1.3390863e-3, 9.6180826e-3, 5.5503571e-2, 0.24022651,
                             0.69314719, 1);
    } else {
      return evaluate_horner(4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07,
                             1.321544258792169e-06, 1.525273382983612e-05, 1.540353044173605e-4,
                             1.3333558146416936e-3, 9.618129107606888e-3, 5.55041086648216e-2,
                             0.24022650695910097, 0.6931471805599453, 1);
    }
  }

  // The result must be a normal floating-point number.
  CUSVM_INLINE static V exp2(V x) {
    // Adding this rounds x to an integer, which is then in the low bits of the mantissa.
    constexpr T kRoundingOffset = kIsFloat32<T> ? 0x1.8p23 : 0x1.8p52;
    constexpr int kMantissaBits = kIsFloat32<T> ? 23 : 52;
    const V rounded = x + kRoundingOffset;
    const V power = exp2_near_zero(x - (rounded - kRoundingOffset));
    return V(Unsigned(power) + (Unsigned(rounded) << kMantissaBits));
  }

  CUSVM_INLINE static V tanh(V x) {
    const V e = exp2(maximum(absolute(x) * T(-2 * kLog2E), broadcast(kMinKernelExponent<T>)));
    const V magnitude = (T(1) - e) / (T(1) + e);
    return x < 0 ? -magnitude : magnitude;
  }
};

}  // namespace
}  // namespace cusvm::cpu
