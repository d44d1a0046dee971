// The support vectors as panels, for batches with too few rows to fill a SIMD vector.
#pragma once

#include "core/model.hpp"
#include "cpu/panel.hpp"

namespace cusvm::cpu {

// Each sum has the same terms in the same order whichever operand is the panel, so the results are
// bitwise equal.
template <class T>
class VectorPanels {
 public:
  // Panels store zeros too, so very sparse vectors would take many times their own memory.
  static bool is_suitable(const Schedule<T>& schedule) {
    constexpr double kMaxMemoryRatio = 10;
    constexpr double kNegligibleValueCount = 8e6;
    const double stored_count =
        double(schedule.matrix.dense.size() + schedule.matrix.entries.size());
    return schedule.kernel.type != KernelType::Precomputed &&
           double(schedule.matrix.column_count) * schedule.matrix.row_count <=
               kMaxMemoryRatio * stored_count + kNegligibleValueCount;
  }

  VectorPanels(const Schedule<T>& schedule, const Ops<T>& ops) : ops_(ops) {
    for (size_t first = 0; first < schedule.vectors.size(); first += panel_capacity()) {
      panels_.emplace_back(ops, schedule.kernel)
          .pack(schedule.matrix, slice(schedule.vectors, first, panel_capacity()));
    }
  }

  int panel_capacity() const { return kPanelVectors * ops_.lane_count; }

  // out[vector * ops.lane_count + r] = K(rows[r], support vector `vector` of the panel)
  void compute(int panel_index, const Matrix<T>& matrix, Indices rows, T* scratch, T* out) const {
    const int vector_count = panels_[panel_index].lane_count(), lane_count = ops_.lane_count;
    panels_[panel_index].compute(matrix, rows, scratch, vector_count);
    for (size_t r = 0; r < rows.size(); ++r, scratch += vector_count) {
      for (int vector = 0; vector < vector_count; ++vector)
        out[vector * lane_count + r] = scratch[vector];
    }
  }

 private:
  const Ops<T>& ops_;
  std::vector<Panel<T>> panels_;
};

}  // namespace cusvm::cpu
