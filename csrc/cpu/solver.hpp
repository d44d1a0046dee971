// The CPU implementation of the device interface that train() uses.
#pragma once

#include "core/train.hpp"
#include "cpu/ops.hpp"

namespace cusvm::cpu {

struct Device {
  const InstructionSet& instructions;

  template <class T>
  void solve(const Batch& batch, std::span<Task> tasks, const Settings& settings,
             ThreadPool& pool) const;
};

}  // namespace cusvm::cpu
