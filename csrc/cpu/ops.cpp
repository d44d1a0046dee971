#include "cpu/ops.hpp"

#include <stdexcept>

namespace cusvm::cpu {

extern const InstructionSet baseline, avx2, avx512, avx512vnni;

std::vector<const InstructionSet*> get_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    if (__builtin_cpu_supports("avx512vnni")) sets.push_back(&avx512vnni);
    sets.push_back(&avx512);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&avx2);
#endif
  sets.push_back(&baseline);
  return sets;
}

const InstructionSet& find_instruction_set(const std::string& name) {
  std::string supported_names;
  for (const InstructionSet* set : get_instruction_sets()) {
    if (name.empty() || name == set->name) return *set;
    supported_names += std::string(supported_names.empty() ? "" : ", ") + set->name;
  }
  throw std::invalid_argument("CUSVM_ISA is '" + name +
                              "', but this processor has: " + supported_names + ".");
}

}  // namespace cusvm::cpu
