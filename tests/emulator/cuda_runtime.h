// Stands in for CUDA's header, so that the .cu sources run on a CPU.
//
// Each thread of a block is a fiber that runs until it meets a barrier or a warp collective. A warp
// runs as far as it can before the next one starts, and blocks, warps and lanes take their turns in
// an order that a test chooses. So a missing barrier changes the result, and one that only some
// threads reach is an error. Memory ordering between blocks, and speed, are not modelled.
#pragma once

#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

using cudaError_t = int;
constexpr cudaError_t cudaSuccess = 0;
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }

struct uint3 {
  unsigned x;
};
inline uint3 threadIdx, blockIdx;

namespace emulator {

constexpr int kLanes = 32;
constexpr std::size_t kStackBytes = 64 << 10;

// 0: ascending; 1: descending; any other number seeds a shuffle.
inline unsigned order = 0;

// Of the GPU that is emulated. A test may choose another.
inline int multiprocessors = 2, shared_bytes = 227 << 10;

// A block's dynamic share: a new allocation of just that size. Its bits are NaN in every
// floating-point type, and large as integers.
inline std::unique_ptr<void, void (*)(void*)> shared_memory(nullptr, std::free);

template <class To, class From>
To as(From value) {
  static_assert(sizeof(To) <= sizeof(From));
  To same;
  std::memcpy(&same, &value, sizeof(To));
  return same;
}

enum class State { kAtCollective, kAtBarrier, kFinished };

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
};

struct Fiber {
  void* context[5];
  std::unique_ptr<char[]> stack;
  State state;
  int line;  // of the barrier or collective that it waits at
  std::array<char, 48> sent, published;
  std::vector<Copy> copies;  // asynchronous, and not yet awaited
  std::size_t committed;
};

inline std::vector<std::unique_ptr<Fiber>> fibers;
inline void* scheduler[5];
inline const std::function<void()>* kernel;

// The built-in jumps, unlike swapcontext, make no system call.
[[gnu::noinline, gnu::no_sanitize_address]] inline void jump(void** to) {
  __builtin_longjmp(to, 1);
}
[[gnu::noipa, gnu::no_sanitize_address]] inline void switch_to(void** from, void** to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

inline Fiber& self() { return *fibers[threadIdx.x]; }

inline void wait(State state, int line) {
  self().state = state, self().line = line;
  switch_to(self().context, scheduler);
}

inline void serve() {
  for (;;) {
    wait(State::kFinished, 0);
    (*kernel)();
  }
}

[[gnu::noipa, gnu::no_sanitize_address]] inline void enter(ucontext_t* context) {
  if (__builtin_setjmp(scheduler) == 0) setcontext(context);
}

inline void add_fiber() {
  threadIdx.x = fibers.size();
  fibers.push_back(std::make_unique<Fiber>());
  self().stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {self().stack.get(), 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  enter(&context);
}

inline std::vector<unsigned> turns(std::size_t count, std::minstd_rand& random) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == 1) std::reverse(numbers.begin(), numbers.end());
  if (order > 1) std::shuffle(numbers.begin(), numbers.end(), random);
  return numbers;
}

inline void require_together(const char* name, int first, int count) {
  for (int thread = first; thread < first + count; ++thread) {
    const Fiber &one = *fibers[first], &other = *fibers[thread];
    if (one.state == other.state && one.line == other.line) continue;
    const auto where = [](const Fiber& fiber) {
      return fiber.state == State::kFinished ? "the end" : "line " + std::to_string(fiber.line);
    };
    const std::string message = std::string(name) + ": only some threads reach a barrier: thread " +
                                std::to_string(first) + " is at " + where(one) + " and thread " +
                                std::to_string(thread) + " at " + where(other);
    fibers.clear();  // they are stuck inside the kernel
    throw std::runtime_error(message);
  }
}

inline void run_warp(const char* name, int first, const std::vector<unsigned>& lanes) {
  do {
    for (const unsigned lane : lanes) {
      threadIdx.x = first + lane;
      switch_to(scheduler, self().context);
    }
    require_together(name, first, kLanes);
    for (int lane = 0; lane < kLanes; ++lane)
      fibers[first + lane]->published = fibers[first + lane]->sent;
  } while (fibers[first]->state == State::kAtCollective);
}

inline void run_grid(const char* name, std::int64_t blocks, int threads,
                     const std::function<void()>& body, int dynamic_bytes = 0) {
  if (dynamic_bytes > shared_bytes)
    throw std::runtime_error(std::string(name) + ": too much shared memory");
  while (static_cast<int>(fibers.size()) < threads) add_fiber();
  kernel = &body;
  std::minstd_rand random(order);
  for (const unsigned block : turns(blocks, random)) {
    blockIdx.x = block;
    void* memory;
    if (posix_memalign(&memory, 128, dynamic_bytes)) throw std::bad_alloc();
    shared_memory.reset(memory);
    std::fill_n(static_cast<std::uint32_t*>(memory), dynamic_bytes / 4, 0x7FC07FC0);
    do {
      const auto lanes = turns(kLanes, random);
      for (const unsigned warp : turns(threads / kLanes, random))
        run_warp(name, warp * kLanes, lanes);
      require_together(name, 0, threads);
    } while (fibers[0]->state == State::kAtBarrier);
  }
}

// Offers `value` to the warp, and returns a function from a lane to what that lane offered.
template <class T>
auto exchange(T value, int line) {
  static_assert(sizeof(T) <= sizeof(Fiber::sent));
  std::memcpy(&self().sent, &value, sizeof(T));
  wait(State::kAtCollective, line);
  return [first = threadIdx.x / kLanes * kLanes](unsigned lane) {
    return as<T>(fibers[first + lane % kLanes]->published);
  };
}

}  // namespace emulator

enum Attribute { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
inline cudaError_t cudaDeviceGetAttribute(int* value, Attribute which, int) {
  *value =
      which == cudaDevAttrMultiProcessorCount ? emulator::multiprocessors : emulator::shared_bytes;
  return cudaSuccess;
}

// The masks are not read: a collective that lacks a lane fails like a barrier.
inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::wait(emulator::State::kAtBarrier, line);
}
inline void __syncwarp(int line = __builtin_LINE()) {
  emulator::wait(emulator::State::kAtCollective, line);
}

template <class T>
T __shfl_sync(unsigned, T value, int lane, int line = __builtin_LINE()) {
  return emulator::exchange(value, line)(lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance, line);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  const int lane = threadIdx.x % emulator::kLanes;
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance, line);
}
inline unsigned __match_any_sync(unsigned, int value, int line = __builtin_LINE()) {
  const auto of_lane = emulator::exchange(value, line);
  unsigned peers = 0;
  for (int lane = 0; lane < emulator::kLanes; ++lane)
    peers |= unsigned{of_lane(lane) == value} << lane;
  return peers;
}
inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const unsigned agreeing = __match_any_sync(mask, vote, line);
  return vote ? agreeing : ~agreeing;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float __uint_as_float(std::uint32_t bits) { return emulator::as<float>(bits); }
inline std::uint32_t __float_as_uint(float value) { return emulator::as<std::uint32_t>(value); }
inline int __float2int_rn(float value) { return value == value ? lrintf(value) : 0; }
// Only for integers: float atomics would make results depend on timing.
inline void atomicAdd(int* total, int value) { *total += value; }
inline void atomicOr(int* bits, int value) { *bits |= value; }
