// Runs a kernel's threads as fibres, which take turns at barriers.
//
// A warp runs as far as it can before the next one starts, and a lane before the next lane. Every
// other block does so in reverse. So a missing barrier gives a wrong result, not a rare one.
#include <ucontext.h>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>

#include "cuda_runtime.h"

namespace emulator {
namespace {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kMostThreads = 1024;
constexpr std::size_t kStackBytes = (std::size_t{64} << 10U) + 320;  // not all in one cache set

enum class Stop : std::uint8_t { kWarpBarrier, kBlockBarrier, kEnd, kDiverged };

using JumpBuffer = void* [5];

/// Made once, and then used by one thread after another.
struct Fibre {
  JumpBuffer resume{};
  std::unique_ptr<char[]> stack;
  Stop stop = Stop::kEnd;
};

// Never destroyed: a daemon thread may be running on one as the process exits.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
auto& fibres = *new std::array<Fibre, kMostThreads>;
JumpBuffer scheduler;
const std::function<void()>* current_kernel = nullptr;
bool reversed = false;

// Threads write the first of each pair before a barrier, and read the second after it.
bool votes = false;
bool settled_votes = false;
std::array<std::uint64_t, kWarpSize> words;
std::array<std::uint64_t, kWarpSize> settled_words;

// swapcontext would make a system call each time. The builtins save three registers, and must not
// be in one function. Instrumented, the jump would clear the guards of the stack that it leaves.
[[gnu::noinline, gnu::no_sanitize_address]] void jump(JumpBuffer to) {
  __builtin_longjmp(to, 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void transfer(JumpBuffer from, JumpBuffer to) {
  // The compiler must not learn that the jump never returns, or callers would clear them too.
  static void (*volatile const opaque_jump)(JumpBuffer) = jump;
  if (__builtin_setjmp(from) == 0) opaque_jump(to);
}

void pause_at(Stop stop) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.stop = stop;
  transfer(fibre.resume, scheduler);
}

void serve() {
  for (;;) {
    pause_at(Stop::kEnd);
    (*current_kernel)();
  }
}

[[gnu::noinline, gnu::no_sanitize_address]] void create(Fibre& fibre) {
  static ucontext_t context;
  fibre.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  getcontext(&context);
  context.uc_stack.ss_sp = fibre.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

unsigned in_turn(unsigned turn, unsigned count) {
  return reversed ? count - 1 - turn : turn;
}

Stop run_warp(unsigned warp) {
  for (;;) {
    Stop stop = Stop::kEnd;
    for (unsigned turn = 0; turn < kWarpSize; ++turn) {
      threadIdx.x = warp * kWarpSize + in_turn(turn, kWarpSize);
      Fibre& fibre = fibres[threadIdx.x];
      if (!fibre.stack) create(fibre);
      transfer(scheduler, fibre.resume);
      stop = turn == 0 || fibre.stop == stop ? fibre.stop : Stop::kDiverged;
    }
    if (stop != Stop::kWarpBarrier) return stop;
    settled_words = words;
  }
}

bool run_block() {
  reversed = !reversed;
  const unsigned warps = blockDim.x / kWarpSize;
  for (;;) {
    Stop stop = Stop::kEnd;
    for (unsigned turn = 0; turn < warps; ++turn) {
      const Stop own = run_warp(in_turn(turn, warps));
      stop = turn == 0 || own == stop ? own : Stop::kDiverged;
    }
    settled_votes = std::exchange(votes, false);
    if (stop != Stop::kBlockBarrier) return stop == Stop::kEnd;
  }
}

}  // namespace

bool block_barrier(bool vote) {
  votes = votes || vote;
  pause_at(Stop::kBlockBarrier);
  return settled_votes;
}

const std::uint64_t* exchange_in_warp(std::uint64_t word) {
  words[threadIdx.x % kWarpSize] = word;
  pause_at(Stop::kWarpBarrier);
  return settled_words.data();
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  blockDim = config.blockDim;
  gridDim = config.gridDim;
  if (gridDim.x == 0 || gridDim.y == 0 || gridDim.y > 65535 || blockDim.x == 0 ||
      blockDim.x > kMostThreads || blockDim.x % kWarpSize != 0) {
    return cudaErrorInvalidConfiguration;
  }
  current_kernel = &kernel;
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      if (run_block()) continue;
      for (Fibre& fibre : fibres) fibre.stack.reset();  // some are stuck within the kernel
      return cudaErrorLaunchFailure;
    }
  }
  return cudaSuccess;
}

}  // namespace emulator
