// Threads and scratch memory of the CPU kernels.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <new>
#include <numeric>
#include <stdexcept>
#include <string>

#include "common/launch.h"

namespace pcssl {

// Runs body(task) for every task, in any order: a result must not depend on who ran it.
template <class Body>
void parallel_for(const Launch& launch, Index tasks, Body body) {
  std::atomic<Index> next{0};
  std::exception_ptr failure;
  // Always the whole team: OpenMP ends and restarts threads when its size changes.
#pragma omp parallel num_threads(launch.threads) if (tasks > 1)
  try {
    for (Index task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) body(task);
  } catch (...) {
#pragma omp critical(pcssl_failure)
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

// Runs body(begin, end) over [0, count) in ranges of `grain`.
template <class Body>
void parallel_ranges(const Launch& launch, Index count, Index grain, Body body) {
  parallel_for(launch, ceil_div(count, grain),
               [&](Index task) { body(task * grain, smaller(count, (task + 1) * grain)); });
}

// Into how many parts to cut each of `tasks` so that every thread has a few to do.
inline Index parts_per_task(const Launch& launch, Index tasks) {
  return launch.threads == 1 ? 1 : ceil_div(4 * Index{launch.threads}, larger<Index>(tasks, 1));
}

// The same where a cut has a cost: the fewest parts that give every thread as many to do.
inline Index even_parts(const Launch& launch, Index tasks) {
  const Index threads = launch.threads;
  return tasks >= 4 * threads ? 1 : threads / std::gcd(tasks, threads);
}

// Adds `slices` arrays of `size` to `total`, in order.
inline void add_slices(const Launch& launch, const float* partial, Index slices, Index size,
                       float* total) {
  parallel_ranges(launch, slices > 0 ? size : 0, 16384, [=](Index begin, Index end) {
    for (const float* from = partial; from < partial + slices * size; from += size) {
      for (Index i = begin; i < end; ++i) total[i] += from[i];
    }
  });
}

// Throws unless every one of `count` indices is in [0, bound).
template <class T>
void require_indices(const Launch& launch, const char* name, const T* indices, Index count,
                     Index bound) {
  parallel_ranges(launch, count, 65536, [=](Index begin, Index end) {
    std::uint64_t signs = 0;
    for (Index i = begin; i < end; ++i) {
      const auto index = static_cast<std::uint64_t>(Index{indices[i]});
      signs |= index | (bound - 1 - index);
    }
    if (signs >> 63) {
      throw std::out_of_range(std::string(name) + " holds an index outside 0 to " +
                              std::to_string(bound - 1));
    }
  });
}

// Uninitialised memory that a `thread_local` keeps between calls, since fresh pages fault.
template <class T>
class Scratch {
 public:
  T* reserve(Index count) {
#ifdef __SANITIZE_ADDRESS__
    const bool unfit = count != capacity_;  // so that an overrun is seen
#else
    const bool unfit = count > capacity_;
#endif
    if (unfit) {
      data_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
    }
    return data_.get();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Release> data_;
  Index capacity_ = 0;
};

}  // namespace pcssl
