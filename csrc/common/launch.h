// What every kernel gets beside its arguments, on any back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#ifdef __CUDACC__
#define PCSSL_SHARED __host__ __device__ __forceinline__
#else
#define PCSSL_SHARED inline __attribute__((always_inline))
#endif

namespace pcssl {

using Index = std::int64_t;

// A bfloat16, as CUDA kernels store it.
struct Rounded {
  std::uint16_t bits;
};

struct Launch {
  int threads;                                 // CPU: torch's thread count
  int device;                                  // CUDA: the caller's device
  std::uintptr_t stream;                       // CUDA: the caller's stream
  std::int32_t* bad_index;                     // CUDA: set to 1 when an index had to be clamped
  std::function<void*(std::size_t)> allocate;  // CUDA: memory that lasts for this call

  template <class T>
  T* workspace(Index count) const {
    return static_cast<T*>(allocate(static_cast<std::size_t>(count) * sizeof(T)));
  }
};

PCSSL_SHARED constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
PCSSL_SHARED constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// These serve scalars and SIMD vectors alike, and return `a` when either side is NaN.
template <class T>
PCSSL_SHARED T larger(T a, T b) {
  return b > a ? b : a;
}
template <class T>
PCSSL_SHARED T smaller(T a, T b) {
  return b < a ? b : a;
}

}  // namespace pcssl
