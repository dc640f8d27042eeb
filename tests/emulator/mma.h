// 16 x 16 x 16 products in bfloat16. A lane keeps eight sums of one row, and the factors' terms
// that those need. Addresses must be aligned as a GPU wants them.
#pragma once

#include "cuda_bf16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum { mem_row_major };

template <class Use, int, int, int, class T, class Order = void>
struct fragment {
  float values[std::is_same_v<Use, accumulator> ? 1 : 16][std::is_same_v<Use, matrix_a> ? 1 : 8];
};
using Sums = fragment<accumulator, 16, 16, 16, float>;

inline int own_row() { return threadIdx.x % emulator::kLanes / 2; }
inline int own_column(int i) { return threadIdx.x % 2 * 8 + i; }

template <class T>
void require_aligned(const T* first, unsigned stride) {
  if (reinterpret_cast<std::uintptr_t>(first) % 32 || stride * sizeof(T) % 16) std::abort();
}

inline void fill_fragment(Sums& sums, float value) { std::fill_n(sums.values[0], 8, value); }

template <class Use, class Order>
void load_matrix_sync(fragment<Use, 16, 16, 16, __nv_bfloat16, Order>& to,
                      const __nv_bfloat16* first, unsigned stride) {
  require_aligned(first, stride);
  constexpr bool left = std::is_same_v<Use, matrix_a>, by_rows = std::is_same_v<Order, row_major>;
  for (int depth = 0; depth < 16; ++depth) {
    for (int i = 0; i < (left ? 1 : 8); ++i) {
      const int row = left ? own_row() : depth, column = left ? depth : own_column(i);
      const std::uint32_t bits =
          first[by_rows ? row * stride + column : column * stride + row].bits;
      to.values[depth][i] = __uint_as_float(bits << 16);
    }
  }
}

template <class A, class B>
void mma_sync(Sums& out, const A& a, const B& b, const Sums& before) {
  out = before;
  for (int depth = 0; depth < 16; ++depth) {
    for (int i = 0; i < 8; ++i) out.values[0][i] += a.values[depth][0] * b.values[depth][i];
  }
}

inline void store_matrix_sync(float* first, const Sums& sums, unsigned stride, int) {
  require_aligned(first, stride);
  __syncwarp();
  std::copy_n(sums.values[0], 8, first + own_row() * stride + own_column(0));
}

}  // namespace nvcuda::wmma
