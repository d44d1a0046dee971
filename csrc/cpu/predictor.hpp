// Decision values and labels on the CPU.
#pragma once

#include <optional>

#include "core/model.hpp"
#include "cpu/int8_prefilter.hpp"
#include "cpu/solver.hpp"
#include "cpu/vector_panels.hpp"

namespace cusvm::cpu {

// A row's result does not depend on the other rows of its batch. Threads may share a predictor.
template <class T>
class Predictor {
 public:
  Predictor(const Model& model, const Device& device, ThreadPool& pool);

  const Schedule<T>& schedule() const { return schedule_; }
  void predict(const Input& input, const Outputs& outputs, ThreadPool& pool) const;

 private:
  const VectorPanels<T>* get_vector_panels(int64_t row_count) const;
  bool run_prefilter(const Input& input, const Outputs& outputs, ThreadPool& pool) const;
  // Calls function(evaluator, first, count) for ranges that cover [0, row_count).
  template <class Function>
  void for_each_row_range(const Input& input, int64_t row_count, const Outputs& outputs,
                          const Int8Prefilter* prefilter, ThreadPool& pool,
                          Function function) const;

  const InstructionSet& instructions_;
  const Ops<T>& ops_;
  const Schedule<T> schedule_;
  mutable std::atomic<int> small_call_count_{0};
  mutable std::atomic<bool> has_panels_{false};
  mutable std::optional<VectorPanels<T>> panels_;
  mutable std::atomic<bool> is_prefilter_started_{false}, has_prefilter_{false};
  mutable std::optional<Int8Prefilter> prefilter_;
  // The time that the prefilter has saved so far, in units of one float32 row.
  mutable std::atomic<double> prefilter_saving_{0};
};

}  // namespace cusvm::cpu
