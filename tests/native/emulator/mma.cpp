#include "mma.h"

namespace nvcuda::wmma {

void multiply_fragments(float* sums, const float (*a)[kFragmentSize],
                        const float (*b)[kFragmentSize], const float* addend) {
  for (int e = 0; e < Accumulator::num_elements; ++e) {
    float terms[kFragmentSize];
    int max_abs_bits = __float_as_int(addend[e]) & INT32_MAX;
    for (int k = 0; k < kFragmentSize; ++k) {
      terms[k] = a[e / 4][k] * b[e % 4][k];  // exact
      max_abs_bits = std::max(max_abs_bits, __float_as_int(terms[k]) & INT32_MAX);
    }
    const int exponent = max_abs_bits >> 23;
    if (exponent == 0 || exponent == 0xff) {
      sums[e] = exponent ? NAN : 0;
      continue;
    }
    const float scale = __int_as_float((2 * 127 + 24 - exponent) << 23);
    int total = int(addend[e] * scale);
    for (float term : terms) total += int(term * scale);
    const int excess_bits = std::max(int(std::bit_width(unsigned(std::abs(total)))) - 24, 0);
    sums[e] =
        std::copysign(float(std::abs(total) >> excess_bits << excess_bits), float(total)) / scale;
  }
}

}  // namespace nvcuda::wmma
