// One warp's product of 16 x 16 by 16 x 8 factors of 16 bits, added to float32 sums.
//
// Four lanes make a quad. Lane t of quad g brings terms from rows g and g + 8 of the left factor
// and from column g of the right, and gets columns 2t and 2t + 1 of those rows. Which terms a lane
// brings makes no difference to a dot product, as long as both factors agree. So each takes eight
// that lie together in memory, for two products.
#pragma once

#include <cuda_fp16.h>

#include "common/patch.cuh"

namespace pcssl {

constexpr int kQuad = 4, kQuads = kWarp / kQuad;
constexpr int kLaneTerms = 8, kQuadTerms = kQuad * kLaneTerms;

__device__ __forceinline__ int quad_number() { return lane_number() / kQuad; }
__device__ __forceinline__ int quad_lane() { return threadIdx.x % kQuad; }

template <class T, class Combine>
__device__ __forceinline__ T quad_reduce(T value, Combine combine) {
  return lane_reduce(value, 1, kQuad, combine);
}

using Terms = Pack<4, std::uint32_t>;  // in pairs

__device__ __forceinline__ void set_term(Terms& terms, int place, std::uint16_t bits) {
  terms[place / 2] = place % 2 ? terms[place / 2] | std::uint32_t{bits} << 16 : bits;
}

// Four 8 x 8 matrices from shared memory, each lane naming one of their lines. A lane gets its pair
// of terms from each, or from its transpose.
template <bool Transpose>
__device__ __forceinline__ Terms load_quarters(const Rounded* line) {
  Terms terms;
#ifdef __CUDACC__
#define PCSSL_LOAD(form)                                                                  \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(terms[0]), "=r"(terms[1]), "=r"(terms[2]), "=r"(terms[3])           \
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(line)))               \
               : "memory")
  if constexpr (Transpose) {
    PCSSL_LOAD(".trans");
  } else {
    PCSSL_LOAD("");
  }
#undef PCSSL_LOAD
#else
  emulator::load_quarters(Transpose, &line->bits, terms.at);
#endif
  return terms;
}

enum class Format { kFloat16, kBFloat16 };  // the second needs sm_80

template <Format F>
__device__ __forceinline__ void multiply_once(float (&d)[4], const std::uint32_t (&a)[4],
                                              const std::uint32_t (&b)[2]) {
#define PCSSL_SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define PCSSL_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : PCSSL_SUMS                                                           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#ifndef __CUDACC__
  emulator::multiply(F == Format::kBFloat16, d, a, b);
#elif __CUDA_ARCH__ >= 800
  if constexpr (F == Format::kFloat16) {
    PCSSL_MMA("f16");
  } else {
    PCSSL_MMA("bf16");
  }
#else
  if constexpr (F == Format::kBFloat16) __trap();
  PCSSL_EACH(half, 2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : PCSSL_SUMS
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
#undef PCSSL_MMA
#undef PCSSL_SUMS
}

// sums[2 * row + column] takes kQuadTerms more terms.
template <Format F>
__device__ __forceinline__ void multiply(float (&sums)[4], const Terms (&rows)[2],
                                         const Terms& column) {
  PCSSL_EACH(half, 2) {
    const int i = 2 * half;
    multiply_once<F>(sums, {rows[0][i], rows[1][i], rows[0][i + 1], rows[1][i + 1]},
                     {column[i], column[i + 1]});
  }
}

// Writes `values` as sums of bfloat16 limbs, `stride` apart. Three limbs carry all of a float32.
template <int Limbs, int V>
__device__ __forceinline__ void store_limbs(Rounded* to, int stride, Pack<V> values) {
  PCSSL_EACH(limb, Limbs) {
    Pack<V, Rounded> part;
    PCSSL_EACH(v, V) round_into(part[v], values[v]), values[v] -= widened(part[v]);
    store(to + limb * stride, part);
  }
}

// Calls multiply(sums, a, b) for the pairs of limbs whose product matters. Tensor cores truncate
// their sums, so float32's precision needs these added up apart, the smallest first.
template <int Limbs, class Multiply>
__device__ __forceinline__ void multiply_limbs(float (&sums)[4], Multiply multiply) {
  if constexpr (Limbs == 1) {
    multiply(sums, 0, 0);
  } else {
    float own[4] = {};
    PCSSL_EACH(i, Limbs) PCSSL_EACH(a, Limbs - i) multiply(own, a, Limbs - 1 - i - a);
    PCSSL_EACH(i, 4) sums[i] += own[i];
  }
}

}  // namespace pcssl
