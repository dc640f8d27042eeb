// How the factors of a product are written as 32-bit words, and which way suits this processor.
#pragma once

#include <algorithm>

#include "common/parallel.h"
#include "common/simd.h"
#include "matmul/matmul.h"

namespace pcssl {

struct Float32 {
  static constexpr Index kPerWord = 1;  // steps of the inner dimension
  static constexpr int kTileRows = 6;
  static Index length(Index depth) { return depth; }
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) { return sum + a * b; }
  static PCSSL_INLINE Floats words(Floats first, Floats) { return first; }
};

// Float32 with Winograd's identity a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1 on the first
// two of every four steps. AMD's cores have adders beside their multipliers, which this puts to
// work. The sums a + b need like magnitudes, so every row and column is scaled by a power of two.
//
// Two more words end a row or column: its own sum of a0 a1, then its scale.
struct Paired : Float32 {
  static constexpr int kTileRows = 5;
  static constexpr Index kGroup = 4, kExtra = 2;
  static Index length(Index depth) { return round_up(depth, kGroup) + kExtra; }

#ifdef PCSSL_AVX512
  // Every register is taken, so the compiler must neither reorder these nor move the sums.
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif

  static PCSSL_INLINE Floats scale_of(Floats largest) {
    return with_bits(bits_of(largest) & 0x7f800000);
  }
  // Finite for a scale of 0, so that a row of zeros gives exactly 0.
  static PCSSL_INLINE Floats inverse(Floats scale) {
    return with_bits(0x7f000000 - bits_of(scale));
  }
};

#ifdef PCSSL_AVX512
struct BFloat16 {
  static constexpr Index kPerWord = 2;
  static constexpr int kTileRows = 6;
  static Index length(Index depth) { return ceil_div(depth, 2); }
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }
  // 32 consecutive values.
  static PCSSL_INLINE Floats round(Floats low, Floats high) {
    return reinterpret_cast<Floats>(_mm512_cvtne2ps_pbh(high, low));
  }
  // Word i holds first[i] and second[i].
  static PCSSL_INLINE Floats words(Floats first, Floats second) {
    const Ints order = lane_numbers() * 0x10001 + (16 << 16);
    return reinterpret_cast<Floats>(_mm512_permutexvar_epi16(
        reinterpret_cast<__m512i>(order), reinterpret_cast<__m512i>(round(first, second))));
  }
};
#endif

// Calls body with the format to use. Emulated bfloat16 would only be slower and less exact.
template <class Body>
void with_format([[maybe_unused]] bool bfloat16, Body body) {
#ifdef PCSSL_AVX512
  if (bfloat16 && __builtin_cpu_supports("avx512bf16")) return body(BFloat16{});
#endif
  body(Float32{});
}

// Paired's error follows the largest entry of a row, so it needs channels of like sizes. Where they
// differ, the weights make up for it, and that shows in their rows or columns.
inline bool is_balanced(const Matrix& weight) {
  thread_local Scratch<float> scratch;
  float* const largest = scratch.reserve(weight.columns + weight.rows);
  std::fill_n(largest, weight.columns, 0.0f);
  for (Index row = 0; row < weight.rows; ++row) {
    Floats in_row{};
    for_each_vector(weight.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
      const Floats value = magnitude(load(weight.at(row, 0) + c, lanes));
      in_row = larger(in_row, value);
      store(largest + c, larger(load(largest + c, lanes), value), lanes);
    });
    largest[weight.columns + row] = across_lanes(in_row, larger<Floats>)[0];
  }
  const auto [low, high] = std::minmax_element(largest, largest + weight.columns + weight.rows);
  return *high <= 64 * *low;
}

// with_format for a layer with these (C, K) weights. The rows have no say, so that a row's result
// does not depend on its batch.
template <class Body>
void with_layer_format(bool bfloat16, [[maybe_unused]] const Matrix& weight, Body body) {
#if PCSSL_LANES == 16
#ifdef PCSSL_AVX512
  const bool spare_adders = __builtin_cpu_is("amd");
#else
  const bool spare_adders = true;  // this build exists to test the logic
#endif
  // Smaller layers do not repay the scaling.
  const bool large =
      smaller(weight.rows, weight.columns) >= 128 && weight.rows * weight.columns >= 32768;
  if (spare_adders && large && !bfloat16 && is_balanced(weight)) return body(Paired{});
#endif
  with_format(bfloat16, body);
}

}  // namespace pcssl
