// A compensated sum of products with twice the precision of float64 (Ogita, Rump and Oishi, 2005).
//
// The weight vector of a linear kernel needs it. On unscaled features at a large C its terms are
// 1e15 times the result, and prediction multiplies the error of a plain sum by those features
// again.
#pragma once

#include <cmath>

namespace cusvm {

class CompensatedSum {
 public:
  // Adds a * b. The rounding errors of the product and of the addition accumulate in low_.
  void add(double a, double b) {
    const double product = a * b, sum = high_ + product, rounded_product = sum - high_;
    low_ +=
        (high_ - (sum - rounded_product)) + (product - rounded_product) + std::fma(a, b, -product);
    high_ = sum;
  }

  void add(const CompensatedSum& other) {
    add(other.high_, 1);
    low_ += other.low_;
  }

  double value() const { return high_ + low_; }

 private:
  double high_ = 0, low_ = 0;
};

}  // namespace cusvm
