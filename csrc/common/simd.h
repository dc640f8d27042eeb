// Vectors of PCSSL_LANES floats. Any width works on any processor: the compiler splits wide ones.
#pragma once

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "common/launch.h"

#if defined(__AVX512F__) && PCSSL_LANES == 16
#define PCSSL_AVX512 1
#include <immintrin.h>
#elif defined(__AVX2__) && PCSSL_LANES == 8
#define PCSSL_AVX2 1
#include <immintrin.h>
#elif defined(__SSE2__) && PCSSL_LANES == 4
#define PCSSL_SSE2 1
#include <emmintrin.h>
#endif

#define PCSSL_INLINE inline __attribute__((always_inline))
#define PCSSL_LAMBDA __attribute__((always_inline))
#define PCSSL_UNROLL _Pragma("GCC unroll 16")

namespace pcssl {

constexpr Index kLanes = PCSSL_LANES;
constexpr unsigned kEveryLane = (1u << kLanes) - 1;  // as bits
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

using Floats = float __attribute__((vector_size(4 * PCSSL_LANES)));
using Ints = std::int32_t __attribute__((vector_size(4 * PCSSL_LANES)));
using Bytes = std::uint8_t __attribute__((vector_size(PCSSL_LANES)));
using Doubles = double __attribute__((vector_size(4 * PCSSL_LANES)));  // half as many lanes

// Subtracting zero, unlike adding it, is the identity, so this compiles to a plain broadcast.
PCSSL_INLINE Floats splat(float value) { return value - Floats{}; }
PCSSL_INLINE Ints splat_int(Index value) { return static_cast<std::int32_t>(value) - Ints{}; }

PCSSL_INLINE Ints bits_of(Floats values) { return reinterpret_cast<Ints>(values); }
PCSSL_INLINE Floats with_bits(Ints bits) { return reinterpret_cast<Floats>(bits); }

PCSSL_INLINE Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// The first `count` lanes come from memory and the others are zero.
template <class Vector = Floats, class T>
PCSSL_INLINE Vector load(const T* from, Index count = sizeof(Vector) / sizeof(T)) {
  Vector value{};
  if (count * sizeof(T) >= sizeof(Vector)) {
    std::memcpy(&value, from, sizeof(Vector));
    return value;
  }
#ifdef PCSSL_AVX512
  if constexpr (sizeof(Vector) == 64 && sizeof(T) == 4) {
    return reinterpret_cast<Vector>(_mm512_maskz_loadu_epi32((1u << count) - 1, from));
  }
#elif defined(PCSSL_AVX2)
  if constexpr (sizeof(Vector) == 32 && sizeof(T) == 4) {
    return reinterpret_cast<Vector>(
        _mm256_maskload_epi32(reinterpret_cast<const int*>(from),
                              reinterpret_cast<__m256i>(lane_numbers() < splat_int(count))));
  }
#endif
  T lanes[sizeof(Vector) / sizeof(T)] = {};
  for (Index lane = 0; lane < count; ++lane) lanes[lane] = from[lane];
  std::memcpy(&value, lanes, sizeof(Vector));
  return value;
}

template <class Vector, class T>
PCSSL_INLINE void store(T* to, Vector value, Index count = sizeof(Vector) / sizeof(T)) {
  if (count * sizeof(T) >= sizeof(Vector)) {
    std::memcpy(to, &value, sizeof(Vector));
    return;
  }
#ifdef PCSSL_AVX512
  if constexpr (sizeof(Vector) == 64 && sizeof(T) == 4) {
    return _mm512_mask_storeu_epi32(to, (1u << count) - 1, reinterpret_cast<__m512i>(value));
  }
#endif
  T lanes[sizeof(Vector) / sizeof(T)];
  std::memcpy(lanes, &value, sizeof(Vector));
  for (Index lane = 0; lane < count; ++lane) to[lane] = lanes[lane];
}

PCSSL_INLINE Ints widen(Bytes bytes) {
#if defined(PCSSL_AVX512)
  return reinterpret_cast<Ints>(_mm512_cvtepu8_epi32(reinterpret_cast<__m128i>(bytes)));
#elif defined(PCSSL_AVX2)
  return reinterpret_cast<Ints>(
      _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(reinterpret_cast<long long>(bytes))));
#else
  return __builtin_convertvector(bytes, Ints);
#endif
}

PCSSL_INLINE Bytes narrow(Ints values) {
#ifdef PCSSL_AVX2
  const auto all = reinterpret_cast<__m256i>(values);
  const auto words =
      _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  return reinterpret_cast<Bytes>(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
#else
  return __builtin_convertvector(values, Bytes);
#endif
}

PCSSL_INLINE Floats magnitude(Floats values) { return with_bits(bits_of(values) & 0x7fffffff); }

#ifdef PCSSL_AVX512
// GCC 12 may spill a comparison's widened mask as 16 bits and load 32, unless the two steps are
// apart.
PCSSL_INLINE unsigned lane_bits(__mmask16 mask) {
  asm("" : "+k"(mask));
  return mask;
}
#endif

// Bit i is set where a[i] > b[i].
PCSSL_INLINE unsigned greater_bits(Floats a, Floats b) {
#if defined(PCSSL_AVX512)
  return lane_bits(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ));
#elif defined(PCSSL_AVX2)
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
#elif defined(PCSSL_SSE2)
  return _mm_movemask_ps(_mm_cmpgt_ps(a, b));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= unsigned{a[lane] > b[lane]} << lane;
  return bits;
#endif
}

// Bit i is set where a[i] <= b[i].
PCSSL_INLINE unsigned at_most_bits(Ints a, Ints b) {
#if defined(PCSSL_AVX512)
  return lane_bits(
      _mm512_cmple_epi32_mask(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
#elif defined(PCSSL_AVX2)
  return _mm256_movemask_ps(with_bits(a > b)) ^ kEveryLane;
#elif defined(PCSSL_SSE2)
  return _mm_movemask_ps(with_bits(a > b)) ^ kEveryLane;
#else
  return greater_bits(Floats{}, __builtin_convertvector(a <= b, Floats));
#endif
}

PCSSL_INLINE Index count_bits(unsigned lanes) {
  // The baseline has no instruction for it.
  return kLanes == 4 ? 0x4332322132212110 >> 4 * lanes & 7 : __builtin_popcount(lanes);
}

// Writes the lanes whose bits are set one after the other, and may write a whole vector.
PCSSL_INLINE void store_chosen(std::int32_t* to, Ints values, unsigned lanes) {
#if defined(PCSSL_AVX512)
  // Merging into the source avoids a false dependency of the zeroing form on Zen.
  const auto all = reinterpret_cast<__m512i>(values);
  store(to, _mm512_mask_compress_epi32(all, lanes, all));
#elif defined(PCSSL_AVX2)
  alignas(32) static constexpr auto kSetBits = [] {
    std::array<std::array<std::int32_t, 8>, 256> table{};
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, count = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) table[byte][count++] = bit;
      }
    }
    return table;
  }();
  store(to, _mm256_permutevar8x32_ps(with_bits(values), load<__m256i>(kSetBits[lanes].data())));
#else
  PCSSL_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) *to = values[lane], to += lanes >> lane & 1;
#endif
}

template <class Vector>
PCSSL_INLINE Vector square_root(Vector values) {
  for (unsigned lane = 0; lane < sizeof values / sizeof values[0]; ++lane) {
    values[lane] = std::sqrt(values[lane]);
  }
  return values;
}

PCSSL_INLINE float smallest_lane(Floats values) {
#ifdef PCSSL_AVX512
  return _mm512_reduce_min_ps(values);
#else
  float lowest = values[0];
  for (int lane = 1; lane < kLanes; ++lane) lowest = smaller(lowest, values[lane]);
  return lowest;
#endif
}

// Lane i of the result is lane Pick::at(i) of a followed by b.
template <class Pick, class Vector, int... Lane>
PCSSL_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::at(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick::at(Lane)...});
#endif
}
template <class Pick, class Vector>
PCSSL_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// The lower (0) or the upper (1) halves of two vectors, lane by lane in turn.
template <int Half>
struct Interleaved {
  static constexpr int at(int lane) { return lane % 2 * kLanes + lane / 2 + Half * kLanes / 2; }
};

// The same within each block of four lanes, which is cheaper than crossing blocks.
template <int Half>
struct InterleavedInBlocks {
  static constexpr int at(int lane) {
    return lane % 2 * kLanes + lane / 4 * 4 + lane % 4 / 2 + 2 * Half;
  }
};
// The even (0) or the odd (1) runs of `Run` lanes of two vectors.
template <int Run, int Parity>
struct Alternate {
  static constexpr int at(int lane) { return (lane / Run * 2 + Parity) * Run + lane % Run; }
};

// Each lane's partner at this distance.
template <int Distance>
struct Swapped {
  static constexpr int at(int lane) { return lane ^ Distance; }
};

// Combines the lanes that are a multiple of `Distance` apart, and leaves the result in each.
template <int Distance = 1, class Combine>
PCSSL_INLINE Floats across_lanes(Floats values, Combine combine) {
  if constexpr (Distance >= kLanes) {
    return values;
  } else {
    return across_lanes<2 * Distance>(combine(values, shuffle<Swapped<Distance>>(values, values)),
                                      combine);
  }
}

PCSSL_INLINE float sum_of_lanes(Floats values) {
  return across_lanes(values, [](Floats a, Floats b) PCSSL_LAMBDA { return a + b; })[0];
}

// Short of registers, the compiler would rather load a value again at each use.
PCSSL_INLINE Floats in_register(Floats value) {
#ifdef PCSSL_AVX512
  asm("" : "+v"(value));
#endif
  return value;
}

PCSSL_INLINE void transpose(Floats (&rows)[kLanes]) {
  PCSSL_UNROLL
  for (int width = 1; width < kLanes; width *= 2) {
    Floats mixed[kLanes];
    PCSSL_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      if (width < 4) {
        const Floats a = rows[i / 2 * 4 + i % 2], b = rows[i / 2 * 4 + i % 2 + 2];
        mixed[2 * i] = shuffle<InterleavedInBlocks<0>>(a, b);
        mixed[2 * i + 1] = shuffle<InterleavedInBlocks<1>>(a, b);
      } else {
        const Floats a = rows[i / 4 * 8 + i % 4], b = rows[i / 4 * 8 + i % 4 + 4];
        mixed[i] = shuffle<Alternate<4, 0>>(a, b);
        mixed[i + kLanes / 2] = shuffle<Alternate<4, 1>>(a, b);
      }
    }
    PCSSL_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

// Calls body(offset, lanes) over [0, count). Full vectors see a constant, so they need no mask.
template <class Body>
PCSSL_INLINE void for_each_vector(Index count, Body body) {
  Index offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, kLanes);
  if (offset < count) body(offset, count - offset);
}

}  // namespace pcssl
