// Asynchronous copies. The destination is spoiled at once and filled only when it is awaited,
// which are the earliest and the latest that a GPU may write it.
#pragma once

#include <cstdlib>

#include "cuda_runtime.h"

inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % bytes)
    std::abort();
  std::memset(to, 0xFF, bytes);
  emulator::self().copies.push_back({to, from, bytes});
}

inline void __pipeline_commit() { emulator::self().committed = emulator::self().copies.size(); }

inline void __pipeline_wait_prior(std::size_t groups_left) {
  if (groups_left != 0) std::abort();  // no kernel needs more
  auto& copies = emulator::self().copies;
  const auto end = copies.begin() + emulator::self().committed;
  std::for_each(copies.begin(), end,
                [](auto copy) { std::memcpy(copy.to, copy.from, copy.bytes); });
  copies.erase(copies.begin(), end);
  emulator::self().committed = 0;
}
