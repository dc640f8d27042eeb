// Batcher's odd-even networks over vectors: every lane sorts its own keys, without a branch.
#pragma once

#include <algorithm>

#include "common/simd.h"

namespace pcssl {

struct Comparators {
  int count = 0, low[256] = {}, high[256] = {};

  // Merges the sorted runs [begin, middle) and [middle, end), of at most `run` (a power of two)
  // each, or every `step`th of their places from `first`. Places outside them would hold infinities
  // that never move.
  constexpr void merge(int begin, int middle, int end, int run, int first = 0, int step = 1) {
    const auto compare = [&](int place) {
      const int a = middle - run + place, b = a + step;
      if (a >= begin && b < end) low[count] = a, high[count++] = b;
    };
    if (step == run) return compare(first);
    merge(begin, middle, end, run, first, 2 * step);
    merge(begin, middle, end, run, first + step, 2 * step);
    for (int place = first + step; place + step < 2 * run; place += 2 * step) compare(place);
  }

  constexpr void sort(int begin, int size) {
    if (size == 1) return;
    sort(begin, size / 2), sort(begin + size / 2, size / 2);
    merge(begin, begin + size / 2, begin + size, size / 2);
  }
};

template <int Size>
inline constexpr Comparators kSorting = [] {
  Comparators network;
  return network.sort(0, Size), network;
}();

template <int First, int Second>
inline constexpr Comparators kMerging = [] {
  Comparators network;
  return network.merge(0, First, First + Second, 64), network;
}();

template <class Key>
PCSSL_INLINE void put_in_order(Key& a, Key& b) {
  const Key low = smaller(a, b);
  b = larger(a, b), a = low;
}
#ifdef PCSSL_AVX512
// Twice as many units do logic as compare doubles, and the larger is a ^ b ^ the smaller.
PCSSL_INLINE void put_in_order(Doubles& a, Doubles& b) {
  const Doubles low = smaller(a, b);
  b = _mm512_castsi512_pd(_mm512_ternarylogic_epi64(_mm512_castpd_si512(b), _mm512_castpd_si512(a),
                                                    _mm512_castpd_si512(low), 0x96));
  a = low;
}
#endif

template <const Comparators& Network, class Key, int... Step>
PCSSL_INLINE void apply_network(Key* keys, std::integer_sequence<int, Step...>) {
  (put_in_order(keys[Network.low[Step]], keys[Network.high[Step]]), ...);
}
template <const Comparators& Network, class Key>
PCSSL_INLINE void apply_network(Key* keys) {
  apply_network<Network>(keys, std::make_integer_sequence<int, Network.count>{});
}

// Of two sorted runs, leaves the lowest keys in the list's Size places and the others in the batch.
template <int Stride, int Size, class Key, int Batch>
PCSSL_INLINE void merge_runs(Key* list, Key (&batch)[Batch]) {
  constexpr int taken = std::min(Size, Batch);
  Key all[Size + taken];
  _Pragma("GCC unroll 48") for (int i = 0; i < Size + taken; ++i) {
    all[i] = i < Size ? list[i * Stride] : batch[i - Size];
  }
  apply_network<kMerging<Size, taken>>(all);
  _Pragma("GCC unroll 48") for (int i = 0; i < Size + taken; ++i) {
    (i < Size ? list[i * Stride] : batch[i - Size]) = all[i];
  }
}

template <int Stride, int Step, int Size = Step, class Key, int Batch>
PCSSL_INLINE void merge_last_run(Key* list, Index length, Key (&batch)[Batch]) {
  if (length <= Size) return merge_runs<Stride, Size>(list, batch);
  if constexpr (Size < 2 * Batch) merge_last_run<Stride, Step, Size + Step>(list, length, batch);
}

// Keeps the lowest of a sorted list and any batch in the list, whose keys are Stride apart and
// fill `length` rounded up to Step.
template <int Stride, int Step, class Key, int Batch>
PCSSL_INLINE void merge_batch(Key* list, Index length, Key (&batch)[Batch]) {
  apply_network<kSorting<Batch>>(batch);
  for (; length > 2 * Batch; length -= Batch, list += Batch * Stride) {
    merge_runs<Stride, Batch>(list, batch);
  }
  merge_last_run<Stride, Step>(list, length, batch);
}

}  // namespace pcssl
