// Second-order SMO on one subproblem. The formulas are in core/smo_step.hpp.
#pragma once

#include "cpu/ops.hpp"
#include "cpu/simd/vector.hpp"

namespace cusvm::cpu {
namespace {

// A key is a value with its variable's index in the low bits, so one reduction finds both.
template <class T>
struct KeyEncoder {
  static constexpr Integer<T> kMask = kMaxSubproblemSize - 1;
  Bits<T> indices;

  explicit KeyEncoder(int first)
      : indices(make_vector<Integer<T>>([](int i) { return i; }) + first) {}

  Vec<T> encode_next(Vec<T> values) {
    const Bits<T> keys = (Bits<T>(values) & ~kMask) | indices;
    indices += kLanes<T>;
    return Vec<T>(keys);
  }

  static int decode_index(Vec<T> key) { return int(Bits<T>(key)[0] & kMask); }
};

// The previous step's gradient update: f += length (K_i - K_j) - shift. The shift keeps the
// gradients near zero, where T and the keys are precise.
template <class T>
struct GradientUpdate {
  const T *k_i, *k_j;
  T length, shift;
};

// The maximal violator `i` in I_up, and the gradient bounds, of the variables [begin, end).
template <class T>
struct Violator {
  int i;
  T min_up, max_low;
  int begin, end;
};

// Applies `update` to the variables [begin, end) of one constraint, and finds their violator.
template <class T>
CUSVM_INLINE inline Violator<T> update_and_find_violator(const SubproblemView<T>& problem,
                                                         const GradientUpdate<T>& update, int begin,
                                                         int end) {
  KeyEncoder<T> encoder(begin);
  Vec<T> min_up = broadcast(2 * kBlockedOffset<T>), max_low = -min_up;
  for (int k = begin; k < end; k += kLanes<T>) {
    const Vec<T> f = load(problem.f + k) +
                     (update.length * (load(update.k_i + k) - load(update.k_j + k)) - update.shift);
    store(problem.f + k, f);
    min_up = minimum(encoder.encode_next(f + load(problem.up_offset + k)), min_up);
    max_low = maximum(f + load(problem.low_offset + k), max_low);
  }
  const int i = KeyEncoder<T>::decode_index(reduce_min<T>(min_up));
  return {i, problem.f[i] + problem.up_offset[i], reduce_max<T>(max_low)[0], begin, end};
}

// Returns the variable of I_low whose step with `violator.i` has the greatest second-order gain.
template <class T>
CUSVM_INLINE inline int select_partner(const SubproblemView<T>& problem,
                                       const Violator<T>& violator, const T* k_i) {
  KeyEncoder<T> encoder(violator.begin);
  const T k_ii = problem.diagonal[violator.i];
  Vec<T> max_gain{};
  for (int k = violator.begin; k < violator.end; k += kLanes<T>) {
    const Vec<T> violation = load(problem.f + k) + load(problem.low_offset + k) - violator.min_up;
    const Vec<T> curvatures = compute_curvature(k_ii, load(problem.diagonal + k), load(k_i + k));
    max_gain =
        maximum(encoder.encode_next(compute_gain(violation, approximate_reciprocal<T>(curvatures))),
                max_gain);
  }
  return KeyEncoder<T>::decode_index(reduce_max<T>(max_gain));
}

template <class T>
int run_smo(const SubproblemView<T>& subproblem, T target_gap, int max_steps) {
  const SubproblemView<T> problem = subproblem;
  GradientUpdate<T> update{problem.kernel, problem.kernel, 0, 0};
  int step_count = 0;
  for (; step_count < max_steps; ++step_count) {
    Violator<T> violator =
        update_and_find_violator(problem, update, 0, problem.second_constraint_start);
    if (problem.second_constraint_start < problem.size) {
      const Violator<T> other =
          update_and_find_violator(problem, update, problem.second_constraint_start, problem.size);
      if (other.max_low - other.min_up > violator.max_low - violator.min_up) violator = other;
    }
    if (!(violator.max_low - violator.min_up >= target_gap)) break;

    const int i = violator.i;
    const T* k_i = problem.kernel + i * problem.stride;
    const int j = select_partner(problem, violator, k_i);
    const T violation = problem.f[j] + problem.low_offset[j] - violator.min_up;
    if (!(violation > 0)) break;
    const Step step = take_step(
        double(violation) / compute_curvature(problem.diagonal[i], problem.diagonal[j], k_i[j]),
        problem.beta[i], problem.upper[i], problem.beta[j], problem.lower[j]);
    problem.beta[i] = step.beta_i;
    problem.beta[j] = step.beta_j;
    for (int k : {i, j}) {
      problem.up_offset[k] = get_up_offset<T>(problem.beta[k], problem.upper[k], problem.epsilon);
      problem.low_offset[k] = get_low_offset<T>(problem.beta[k], problem.lower[k], problem.epsilon);
    }
    update = {k_i, problem.kernel + j * problem.stride, T(step.length),
              problem.second_constraint_start < problem.size
                  ? 0
                  : get_gradient_shift(violator.min_up, violator.max_low)};
  }
  return step_count;
}

}  // namespace
}  // namespace cusvm::cpu
