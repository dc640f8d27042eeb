// The nearest candidates so far of kLanes queries.
//
// Candidates that pass a query's bar queue up, and a batch from every queue is merged into the
// sorted lists at once, one query in each lane. Distances are non-negative integers, such as the
// bits of floats. With the id they make one key, so the order of arrival does not matter.
#pragma once

#include <algorithm>

#include "knn/sorting_network.h"

namespace pcssl {

constexpr int kBatch = 16;                      // candidates that are sorted together
constexpr Index kBlock = 64;                    // candidates that a query may be offered at once
constexpr std::int32_t kFarthest = 0x7FC00000;  // above the bits of infinity
constexpr std::int32_t kAbsent = 0x7FD00000;    // passes no bar

// Sets of queries are bits.
inline unsigned first_lanes(Index count) { return (1u << smaller(count, kLanes)) - 1; }

// Keys that lose nothing. They are ordered as doubles, whose minimum every instruction set has.
struct WholeKeys {
  using Key = Doubles;
  static constexpr int kWords = 2;  // so the keys of all lanes fill as many vectors
  static constexpr std::int32_t lost = 0;
  static constexpr std::int32_t kNormal = 0x00100000;  // keeps them from being denormal

  PCSSL_INLINE Ints word(int i, Ints distances, Ints ids) const {
    return i ? distances + kNormal : ids;
  }
  static PCSSL_INLINE Key key(const Ints* words, int half) {
    return reinterpret_cast<Key>(half ? shuffle<Interleaved<1>>(words[0], words[1])
                                      : shuffle<Interleaved<0>>(words[0], words[1]));
  }
  PCSSL_INLINE Ints distances(const Key* keys) const { return words<1>(keys) - kNormal; }
  PCSSL_INLINE Ints ids(const Key* keys) const { return words<0>(keys); }

  template <int Word>
  static PCSSL_INLINE Ints words(const Key* keys) {
    return shuffle<Alternate<1, Word>>(reinterpret_cast<Ints>(keys[0]),
                                       reinterpret_cast<Ints>(keys[1]));
  }
};

// Keys of one word, in which the id replaces the distance's lowest bits.
struct PackedKeys {
  using Key = Ints;
  static constexpr int kWords = 1;
  std::int32_t lost;  // those bits

  static PackedKeys for_ids(Index count) {
    std::int32_t bits = 0;
    while (bits + 1 < count) bits = 2 * bits + 1;
    return {bits};
  }

  PCSSL_INLINE Ints word(int, Ints distances, Ints ids) const { return (distances & ~lost) | ids; }
  static PCSSL_INLINE Key key(const Ints* words, int) { return *words; }
  PCSSL_INLINE Ints distances(const Key* keys) const { return *keys & ~lost; }
  PCSSL_INLINE Ints ids(const Key* keys) const { return *keys & lost; }
};

template <class Keys>
class Shortlists {
 public:
  using Key = typename Keys::Key;
  static constexpr int kWords = Keys::kWords, kStep = 4;

  // How many keys lists of `length` need.
  static Index room(Index length) { return round_up(length, kStep) * kWords; }

  void start(Keys keys, Index length, Key* room) {
    keys_ = keys, length_ = length, sorted_ = room;
    store(bars_, splat_int(kFarthest)), store(queued_, Ints{});
    Ints words[kWords];
    for (int w = 0; w < kWords; ++w) words[w] = nobody(w);
    std::fill_n(sorted_, Shortlists::room(length), Keys::key(words, 0));
  }

  // The queries that would take a candidate at their lane's distance.
  PCSSL_INLINE unsigned takers(Ints distances) const {
    return at_most_bits(distances, load<Ints>(bars_));
  }

  // Offers Count candidates to some queries. Those from i on have distances(query, i) and ids(i).
  template <int Count, class Distances, class Ids>
  PCSSL_INLINE void offer(unsigned queries, Distances distances, Ids ids) {
    const Keys keys = keys_;
    Ints id[Count / kLanes];
    PCSSL_UNROLL
    for (int i = 0; i < Count; i += kLanes) id[i / kLanes] = ids(i);
    Index longest = 0;
    for (; queries; queries &= queries - 1) {
      const int query = __builtin_ctz(queries);
      const Ints bar = splat_int(bars_[query]);
      Index queued = queued_[query];
      PCSSL_UNROLL
      for (int i = 0; i < Count; i += kLanes) {
        const Ints found = distances(query, i);
        const unsigned passed = at_most_bits(found, bar);
        PCSSL_UNROLL
        for (int w = 0; w < kWords; ++w) {
          store_chosen(queues_[w][query] + queued, keys.word(w, found, id[i / kLanes]), passed);
        }
        queued += count_bits(passed);
      }
      queued_[query] = static_cast<std::int32_t>(queued), longest |= queued;
    }
    if (longest >= kBatch) shorten_queues(kBatch);
  }

  // Offers a block of candidates with ids(i). Each query has a row of distances.
  template <class Ids>
  PCSSL_INLINE void offer_rows(const std::int32_t* rows, Ids ids, unsigned queries) {
    offer<kBlock>(
        queries,
        [=](int query, int i) PCSSL_LAMBDA { return load<Ints>(rows + query * kBlock + i); }, ids);
  }
  // The same where each query has a column. Both are kBlock wide.
  template <class Ids>
  PCSSL_INLINE void offer_columns(const std::int32_t* columns, Ids ids, unsigned queries) {
    if (!queries) return;
    alignas(64) std::int32_t rows[kLanes * kBlock];
    for (Index i = 0; i < kBlock; i += kLanes) {
      Floats square[kLanes];
      PCSSL_UNROLL
      for (int j = 0; j < kLanes; ++j) square[j] = load(columns + (i + j) * kBlock);
      transpose(square);
      PCSSL_UNROLL
      for (int j = 0; j < kLanes; ++j) store(rows + j * kBlock + i, square[j]);
    }
    offer_rows(rows, ids, queries);
  }
  // The takers of any candidate in such rows or columns, which saves time where they are few.
  PCSSL_INLINE unsigned takers_of_rows(const std::int32_t* rows) const {
    unsigned queries = 0;
    PCSSL_UNROLL
    for (int query = 0; query < kLanes; ++query) {
      const Ints least = least_of<kBlock / kLanes, kLanes>(rows + query * kBlock);
      queries |= unsigned{at_most_bits(least, splat_int(bars_[query])) != 0} << query;
    }
    return queries;
  }
  PCSSL_INLINE unsigned takers_of_columns(const std::int32_t* columns) const {
    return takers(least_of<kBlock, kBlock>(columns));
  }

  // Call this before reading the lists.
  void finish() { shorten_queues(1); }
  Ints distances(Index place) const { return keys_.distances(sorted_ + place * kWords); }
  Ints ids(Index place) const { return keys_.ids(sorted_ + place * kWords); }

 private:
  template <int Count, int Stride>
  static PCSSL_INLINE Ints least_of(const std::int32_t* from) {
    if constexpr (Count == 1) {
      return load<Ints>(from);
    } else {
      return smaller(least_of<Count / 2, Stride>(from),
                     least_of<Count / 2, Stride>(from + Count / 2 * Stride));
    }
  }

  Ints nobody(int word) const { return keys_.word(word, splat_int(kFarthest), Ints{}); }

  // Merges the ends of the queues into the lists, until all are shorter than `limit`.
  __attribute__((noinline)) void shorten_queues(int limit) {
    for (Ints queued; at_most_bits(splat_int(limit), queued = load<Ints>(queued_));) {
      store(queued_, larger(queued - kBatch, Ints{}));
      Ints words[kBatch][kWords];
      PCSSL_UNROLL
      for (int w = 0; w < kWords; ++w) {
        PCSSL_UNROLL
        for (int i = 0; i < kBatch; i += kLanes) {
          Floats square[kLanes];
          PCSSL_UNROLL
          for (int query = 0; query < kLanes; ++query) {
            square[query] = load(queues_[w][query] + queued_[query] + i);
          }
          transpose(square);
          PCSSL_UNROLL
          for (int j = 0; j < kLanes; ++j) {
            // Past a queue's end, the last word alone makes a key too far to matter.
            words[i + j][w] = bits_of(square[j]);
            if (w + 1 == kWords) words[i + j][w] = queued > i + j ? words[i + j][w] : nobody(w);
          }
        }
      }
      for (int half = 0; half < kWords; ++half) {
        Key batch[kBatch];
        PCSSL_UNROLL
        for (int i = 0; i < kBatch; ++i) batch[i] = Keys::key(words[i], half);
        merge_batch<kWords, kStep>(sorted_ + half, length_, batch);
      }
    }
    store(bars_, distances(length_ - 1) | keys_.lost);
  }

  alignas(64) std::int32_t bars_[kLanes];  // no farther candidate can enter a query's list
  std::int32_t queued_[kLanes];
  std::int32_t queues_[kWords][kLanes][kBatch + kBlock];
  Keys keys_;
  Index length_;
  Key* sorted_;
};

}  // namespace pcssl
