// Keeps the highest scores of a row that arrives in chunks. NaN marks a score to pass over.
//
// Sorting a row would cost far more than computing it. Instead the maxima of interleaved groups
// give a threshold that enough scores are known to reach, and only the few above it are ranked.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "common/parallel.h"
#include "common/simd.h"

namespace pcssl {

constexpr Index kGroups = 64;  // a chunk's length is a multiple of this
constexpr int kGroupVectors = kGroups / kLanes;
constexpr Index kMostRanked = 160;  // counting ranks is quadratic; a sort takes over from here

// The best so far, highest first, equal scores by lower index.
struct Shortlist {
  // Room for whole vectors.
  static Index capacity(Index wanted) { return round_up(wanted, kLanes); }

  float* scores;
  std::int32_t* indices;
  Index size;
};

// Appends the positions of the scores above `floor`, and may write a vector past the last one.
inline Index positions_above(const float* scores, Index length, float floor, std::int32_t* to) {
  std::int32_t* const start = to;
  const Floats bar = splat(floor);
#if defined(PCSSL_AVX512)
  Ints positions = lane_numbers();
  _Pragma("GCC unroll 4") for (Index i = 0; i < length; i += kLanes, positions += kLanes) {
    const unsigned bits = greater_bits(load(scores + i), bar);
    // Merging into the source avoids a false dependency of the zeroing form on Zen.
    const auto all = reinterpret_cast<__m512i>(positions);
    store(to, _mm512_mask_compress_epi32(all, bits, all));
    to += __builtin_popcount(bits);
  }
#else
  // The set bits of every byte, lowest first.
  static constexpr auto kSetBits = [] {
    std::array<std::array<std::int32_t, 8>, 256> table{};
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, count = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) table[byte][count++] = bit;
      }
    }
    return table;
  }();
  using Eight = std::int32_t __attribute__((vector_size(32)));
  for (Index i = 0; i < length; i += 16) {
    unsigned bits = 0;
    for (Index lane = 0; lane < 16; lane += kLanes) {
      bits |= greater_bits(load(scores + i + lane), bar) << lane;
    }
    for (int half = 0; half < 16; half += 8) {
      const unsigned byte = bits >> half & 255;
      store(to, load<Eight>(kSetBits[byte].data()) + static_cast<std::int32_t>(i + half));
      to += __builtin_popcount(byte);
    }
  }
#endif
  return to - start;
}

PCSSL_INLINE Ints add_one_where_greater(Ints counts, Floats a, Floats b) {
#ifdef PCSSL_AVX512
  return a > b ? counts + 1 : counts;
#else
  return counts - (a > b);
#endif
}

// A score that at least `wanted` (at most kGroups) of these reach, or -infinity.
inline float threshold_of_groups(const float* scores, Index length, Index wanted) {
  Floats maxima[kGroupVectors];
  std::fill_n(maxima, kGroupVectors, splat(-kInfinity));
  for (Index i = 0; i < length; i += kGroups) {
    PCSSL_UNROLL
    for (int v = 0; v < kGroupVectors; ++v) {
      maxima[v] = larger(maxima[v], load(scores + i + v * kLanes));
    }
  }
  const auto wanted_largest = [&](auto constant) PCSSL_LAMBDA {
    constexpr int vectors = constant;
    float values[vectors * kLanes];
    Ints above[vectors] = {};
    PCSSL_UNROLL
    for (int v = 0; v < vectors; ++v) store(values + v * kLanes, maxima[v]);
    _Pragma("GCC unroll 1") for (const float value : values) {
      PCSSL_UNROLL
      for (int v = 0; v < vectors; ++v) {
        above[v] = add_one_where_greater(above[v], splat(value), maxima[v]);
      }
    }
    Floats lowest = splat(kInfinity);
    PCSSL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      lowest = above[v] < splat_int(wanted) ? smaller(lowest, maxima[v]) : lowest;
    }
    return smallest_lane(lowest);
  };
  if (wanted > kGroups / 3) return wanted_largest(std::integral_constant<int, kGroupVectors>{});
  // Half as many groups let a few more scores through, for a quarter of the comparisons.
  PCSSL_UNROLL
  for (int v = 0; v < kGroupVectors / 2; ++v) {
    maxima[v] = larger(maxima[v], maxima[v + kGroupVectors / 2]);
  }
  return wanted_largest(std::integral_constant<int, kGroupVectors / 2>{});
}

// Puts each candidate into a full list that is held in registers, without a branch.
template <int Vectors>
void insert_each(Shortlist& list, const float* scores, const std::int32_t* positions, Index count,
                 Index first) {
  Floats score[Vectors];
  Ints index[Vectors];
  PCSSL_UNROLL
  for (int v = 0; v < Vectors; ++v)
    score[v] = load(list.scores + v * kLanes), index[v] = load<Ints>(list.indices + v * kLanes);
  for (Index i = 0; i < count; ++i) {
    const Floats candidate = splat(scores[positions[i]]);
    const Ints point = splat_int(first + positions[i]);
    PCSSL_UNROLL
    for (int v = Vectors - 1; v >= 0; --v) {
      const Floats before = shuffle<MovedUp>(v > 0 ? score[v - 1] : splat(kInfinity), score[v]);
      const Ints whose = shuffle<MovedUp>(index[v > 0 ? v - 1 : 0], index[v]);
      index[v] = score[v] < candidate ? (before < candidate ? whose : point) : index[v];
      score[v] = larger(score[v], smaller(before, candidate));
    }
  }
  PCSSL_UNROLL
  for (int v = 0; v < Vectors; ++v)
    store(list.scores + v * kLanes, score[v]), store(list.indices + v * kLanes, index[v]);
}

// Returns false where the list is too long for that.
template <int Vectors = 1>
bool try_inserting(Shortlist& list, const float* scores, const std::int32_t* positions, Index count,
                   Index first) {
  if (list.size <= Vectors * kLanes)
    return insert_each<Vectors>(list, scores, positions, count, first), true;
  if constexpr (Vectors < 5)
    return try_inserting<Vectors + 1>(list, scores, positions, count, first);
  return false;
}

class Selector {
 public:
  // For lists of `wanted` scores, at least one, and chunks of up to `longest`.
  Selector(Index wanted, Index longest) : wanted_(wanted) {
    thread_local Scratch<float> score_scratch;
    thread_local Scratch<std::int32_t> index_scratch, order_scratch;
    const Index capacity = wanted + longest + 2 * kGroups;
    scores_ = score_scratch.reserve(capacity);
    indices_ = index_scratch.reserve(capacity);
    order_ = order_scratch.reserve(capacity);
  }

  // Chunks come in order of `first`, the index of scores[0].
  void merge(Shortlist& list, const float* scores, Index length, Index first) const {
    std::int32_t* const found = indices_ + list.size;
    const float to_beat = list.size == wanted_ ? list.scores[wanted_ - 1] : -kInfinity;
    Index count = list.size == wanted_ ? positions_above(scores, length, to_beat, found) : length;
    if (count == 0) return;
    if (list.size == wanted_ && count <= 2 * wanted_ &&
        try_inserting(list, scores, found, count, first))
      return;
    if (count > wanted_) {
      const float floor = larger(to_beat, threshold(scores, length));
      count = positions_above(scores, length, floor, found);
      // Scores equal to the threshold, such as repeated points, only fill what is left.
      for (Index i = 0; count < wanted_ && floor > to_beat && i < length; ++i) {
        if (scores[i] == floor) found[count++] = static_cast<std::int32_t>(i);
      }
    } else if (list.size < wanted_) {
      count = positions_above(scores, length, -kInfinity, found);
    }
    std::copy_n(list.scores, list.size, scores_);
    std::copy_n(list.indices, list.size, indices_);
    for (Index i = 0; i < count; ++i) {
      scores_[list.size + i] = scores[found[i]];
      found[i] += static_cast<std::int32_t>(first);
    }
    keep_best(list, list.size + count);
  }

 private:
  float threshold(const float* scores, Index length) const {
    if (wanted_ <= kGroups) return threshold_of_groups(scores, length, wanted_);
    // Each of several parts vouches for its share.
    const Index parts = ceil_div(wanted_, kGroups / 2), part = length / kGroups / parts * kGroups;
    float lowest = kInfinity;
    for (Index i = 0; i < parts; ++i) {
      lowest = smaller(lowest, threshold_of_groups(scores + i * part, part, kGroups / 2));
    }
    return lowest;
  }

  // Among equal scores, candidates stand in order of index.
  void keep_best(Shortlist& list, Index count) const {
    list.size = smaller(count, wanted_);
    if (count <= kMostRanked) {
      order_by_rank(count);
    } else {
      std::iota(order_, order_ + count, 0);
      const auto better = [this](int a, int b) {
        return scores_[a] > scores_[b] || (scores_[a] == scores_[b] && a < b);
      };
      std::nth_element(order_, order_ + list.size, order_ + count, better);
      std::sort(order_, order_ + list.size, better);
    }
    for (Index i = 0; i < list.size; ++i) {
      list.scores[i] = scores_[order_[i]];
      list.indices[i] = indices_[order_[i]];
    }
  }

  void order_by_rank(Index count) const {
    constexpr int kVectors = 3;
    std::int32_t ranks[kMostRanked + kVectors * kLanes], taken[kMostRanked];
    for (Index start = 0; start < count; start += kVectors * kLanes) {
      Floats own[kVectors];
      Ints above[kVectors] = {};
      PCSSL_UNROLL
      for (int v = 0; v < kVectors; ++v) own[v] = load(scores_ + start + v * kLanes);
      for (Index i = 0; i < count; ++i) {
        PCSSL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          above[v] = add_one_where_greater(above[v], splat(scores_[i]), own[v]);
        }
      }
      PCSSL_UNROLL
      for (int v = 0; v < kVectors; ++v) store(ranks + start + v * kLanes, above[v]);
    }
    for (Index i = 0; i < kMostRanked; i += kLanes) store(taken + i, Ints{});
    // Equal scores have one rank, and take the places from it on.
    for (int i = 0; i < count; ++i) order_[ranks[i] + taken[ranks[i]]++] = i;
  }

  Index wanted_;
  float* scores_;
  std::int32_t* indices_;
  std::int32_t* order_;
};

}  // namespace pcssl
