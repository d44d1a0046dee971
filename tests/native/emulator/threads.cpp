// Runs a grid with one fiber per thread, one block at a time. Blocks, warps and lanes are scheduled
// in a random order (seed: CUSVM_SCHEDULE_SEED), and a warp runs until it reaches a barrier.
// CUSVM_SKIP_FILE and CUSVM_SKIP_LINE disable one barrier, to test that the checks detect the race.
// CUSVM_EMULATED_EXP_ERROR is the exponential's relative error, in parts per million.
//
// This file is never instrumented. It reports to ThreadSanitizer only the ordering that CUDA
// guarantees.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "state.hpp"

#ifdef CUSVM_TSAN
#include <sanitizer/tsan_interface.h>
#define TSAN(call) call
#else
#define TSAN(call)
#endif

namespace emulator {
namespace {

constexpr int kWarpSize = 32;
constexpr int kMaxBlockSize = 1024;
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kSharedBytes = 48 << 10;  // CUDA's limit for static shared memory

enum class WaitState { None, Warp, Block, Done };

struct Fiber {
  void* jump_buffer[5];
  void* sanitizer = nullptr;
  bool is_created = false;
  WaitState wait_state;
  int barrier_line;
  unsigned exchange_count, barrier_count;
  // Double-buffered, because a lane may write its next value before another has read this one.
  uint64_t exchanged_values[2];
};

Fiber scheduler, fibers[kMaxBlockSize], *current_fiber;
ThreadCoordinates coordinates;
const std::function<void()>* current_thread_body;
std::string_view skipped_file;
long skipped_line;
float exp_error;
int reduction_results[2];
bool is_reduced[2];
int flag_counts[2];  // the true flags at a barrier; double-buffered
// The addresses on which ThreadSanitizer's happens-before edges are declared.
[[maybe_unused]] char block_start, block_end, barrier_tokens[2];

struct Region {
  const void* key;
  size_t offset;
};
alignas(64) char shared_bytes[kSharedBytes];
Region regions[16];
int region_count;
size_t used_shared_bytes;

// Unlike swapcontext, the builtins make no system call, and no sanitizer intercepts them.
[[gnu::noinline]] void jump_to(Fiber& fiber) { __builtin_longjmp(fiber.jump_buffer, 1); }

void run_threads();

[[gnu::noinline]] void create_fiber(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, run_threads, 0);
  fiber.is_created = true;
  setcontext(&context);
}

[[gnu::noinline]] void switch_between(Fiber& source, Fiber& destination) {
  if (__builtin_setjmp(source.jump_buffer)) return;
  TSAN(if (!destination.sanitizer) destination.sanitizer = __tsan_create_fiber(0));
  TSAN(__tsan_switch_to_fiber(destination.sanitizer, __tsan_switch_to_fiber_no_sync));
  destination.is_created ? jump_to(destination) : create_fiber(destination);
}

void wait_for(WaitState state) {
  current_fiber->wait_state = state;
  switch_between(*current_fiber, scheduler);
}

void run_threads() {
  while (true) {
    TSAN(__tsan_acquire(&block_start));
    (*current_thread_body)();
    TSAN(__tsan_release(&block_end));
    wait_for(WaitState::Done);
  }
}

// Runs the warp until all its lanes reach a block barrier or finish, and returns the first lane.
const Fiber& run_warp(int warp, unsigned lane_order) {
  const Fiber* first = &fibers[warp * kWarpSize];
  do {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      coordinates.thread_index.x = warp * kWarpSize + (lane ^ lane_order);
      switch_between(scheduler, *(current_fiber = &fibers[coordinates.thread_index.x]));
    }
    require(std::all_of(first, first + kWarpSize,
                        [&](const Fiber& lane) {
                          return lane.wait_state == first->wait_state &&
                                 lane.barrier_line == first->barrier_line;
                        }),
            "the lanes of a warp diverged before a shuffle or a barrier");
  } while (first->wait_state == WaitState::Warp);
  return *first;
}

void run_block(std::vector<int>& warps, std::minstd_rand& rng) {
  std::memset(shared_bytes, 0xff, std::min(used_shared_bytes, kSharedBytes));
  region_count = 0;
  used_shared_bytes = 0;
  for (unsigned t = 0; t < coordinates.block_size.x; ++t) {
    fibers[t].exchange_count = fibers[t].barrier_count = fibers[t].barrier_line = 0;
  }
  TSAN(__tsan_release(&block_start));
  for (const Fiber* first = nullptr; !first || first->wait_state != WaitState::Done;) {
    first = nullptr;
    flag_counts[fibers[0].barrier_count % 2] = 0;
    std::ranges::shuffle(warps, rng);
    for (int warp : warps) {
      const Fiber& fiber = run_warp(warp, rng() % kWarpSize);
      if (!first) first = &fiber;
      require(fiber.wait_state == first->wait_state && fiber.barrier_line == first->barrier_line,
              "the warps of a block diverged before a barrier");
    }
  }
  TSAN(__tsan_acquire(&block_end));
}

// Stores `value`, waits for the other lanes, and returns the warp's first fiber.
const Fiber* publish_to_warp(uint64_t value, unsigned& parity) {
  parity = current_fiber->exchange_count++ % 2;
  current_fiber->exchanged_values[parity] = value;
  wait_for(WaitState::Warp);
  return &fibers[coordinates.thread_index.x / kWarpSize * kWarpSize];
}

}  // namespace

const ThreadCoordinates& get_coordinates() { return coordinates; }
void count_exponential() { ++emulator_counters.exponential_count; }
void count_read_only_load() { ++emulator_counters.read_only_load_count; }
float get_injected_exp_error() { return exp_error; }

void run_grid(dim3 grid_size, int thread_count, const std::function<void()>& thread_body) {
  require(0 < thread_count && thread_count <= kMaxBlockSize && thread_count % kWarpSize == 0,
          "the block size must be a multiple of 32, from 32 to 1024");
  require(grid_size.x && grid_size.y && grid_size.z && grid_size.x <= INT32_MAX &&
              grid_size.y <= 65535 && grid_size.z <= 65535,
          "the grid size must be positive, and at most (2^31 - 1, 65535, 65535)");
  static bool is_first_launch = true;
  if (std::exchange(is_first_launch, false)) used_shared_bytes = kSharedBytes;
  std::minstd_rand rng(get_env_integer("CUSVM_SCHEDULE_SEED", 0) * 1000003 +
                       ++emulator_counters.launch_count);
  exp_error = 1e-6f * get_env_integer("CUSVM_EMULATED_EXP_ERROR", 0);
  skipped_line = get_env_integer("CUSVM_SKIP_LINE", 0);
  if (skipped_line) skipped_file = std::getenv("CUSVM_SKIP_FILE");
  scheduler.is_created = true;
  TSAN(scheduler.sanitizer = __tsan_get_current_fiber());
  current_thread_body = &thread_body;
  coordinates = {0, 0, unsigned(thread_count), grid_size};
  std::vector<int> warps(thread_count / kWarpSize);
  std::vector<unsigned> block_order(size_t(grid_size.x) * grid_size.y * grid_size.z);
  std::iota(warps.begin(), warps.end(), 0);
  std::iota(block_order.begin(), block_order.end(), 0);
  std::ranges::shuffle(block_order, rng);
  for (unsigned b : block_order) {
    coordinates.block_index = {b % grid_size.x, b / grid_size.x % grid_size.y,
                               b / grid_size.x / grid_size.y};
    run_block(warps, rng);
  }
}

int block_barrier(const char* file, int line, bool flag) {
  if (line == skipped_line && std::string_view(file).ends_with(skipped_file)) return 0;
  const unsigned parity = current_fiber->barrier_count++ % 2;
  current_fiber->barrier_line = line;
  flag_counts[parity] += flag;
  TSAN(__tsan_release(&barrier_tokens[parity]));
  wait_for(WaitState::Block);
  TSAN(__tsan_acquire(&barrier_tokens[parity]));
  return flag_counts[parity];
}

uint64_t shuffle_xor(uint64_t value, int lane_mask) {
  unsigned parity;
  const Fiber* warp = publish_to_warp(value, parity);
  return warp[coordinates.thread_index.x % kWarpSize ^ lane_mask].exchanged_values[parity];
}

// The first lane to resume computes the result for the whole warp.
int reduce_lanes(int value, int (*combine)(int, int)) {
  unsigned parity;
  is_reduced[current_fiber->exchange_count % 2] = false;
  const Fiber* warp = publish_to_warp(value, parity);
  if (!std::exchange(is_reduced[parity], true)) {
    reduction_results[parity] = int(warp[0].exchanged_values[parity]);
    for (int lane = 1; lane < kWarpSize; ++lane) {
      reduction_results[parity] =
          combine(reduction_results[parity], int(warp[lane].exchanged_values[parity]));
    }
  }
  return reduction_results[parity];
}

void* get_shared_region(const void* key, size_t bytes) {
  for (int r = 0; r < region_count; ++r) {
    if (regions[r].key == key) return shared_bytes + regions[r].offset;
  }
  regions[region_count++] = {key, used_shared_bytes};
  used_shared_bytes += (bytes + 31) / 32 * 32;
  require(used_shared_bytes <= kSharedBytes, "a block uses more than 48 KiB of shared memory");
  return get_shared_region(key, bytes);
}

}  // namespace emulator
