// Compiled once for each instruction set, whose name is CUSVM_ISA.
#include "cpu/simd/int8.hpp"
#include "cpu/simd/smo.hpp"
#include "cpu/simd/sums.hpp"
#include "cpu/simd/tile.hpp"
#include "cpu/simd/working_set.hpp"

#define CUSVM_QUOTE(name) #name
#define CUSVM_NAME_OF(macro) CUSVM_QUOTE(macro)

namespace cusvm::cpu {
namespace {

template <class T>
constexpr Ops<T> kOps{kLanes<T>,
                      kStripVectors * kLanes<T>,
                      interleave<T>,
                      compute_dense_tile<T>,
                      finish_tile<T>,
                      reduce_lanes<T>,
                      reduce_rows<T>,
                      transpose<T>,
                      accumulate_kernel_rows<T>,
                      run_smo<T>,
                      reduce_buckets,
                      count_below};

}  // namespace

extern constinit const InstructionSet CUSVM_ISA{CUSVM_NAME_OF(CUSVM_ISA), kOps<float>, kOps<double>,
                                                kInt8OpsOrNull};

}  // namespace cusvm::cpu
