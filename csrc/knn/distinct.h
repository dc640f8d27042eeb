// A cloud's distinct finite points. The searches see only these, and number them in order (their
// ids); writing the result puts the copies back.
#pragma once

#include <algorithm>

#include "knn/knn.h"
#include "knn/shortlists.h"
#include "knn/team.h"
#include "matmul/matmul.h"

namespace pcssl {

// One place in the lists of kLanes queries.
struct Neighbor {
  Floats distances;  // squared
  Ints ids;
};

class DistinctPoints {
 public:
  // Also writes the rows of the points that are not finite.
  DistinctPoints(const Knn& p, Index cloud)
      : k_(p.k), neighbors_(p.neighbors + cloud * p.points * p.k) {
    thread_local Scratch<std::int32_t> index_scratch;
    thread_local Scratch<float> row_scratch;
    std::int32_t* const ids = index_scratch.reserve(3 * p.points + 2 + kLanes);
    starts_ = ids + p.points, copies_ = starts_ + p.points + 2;
    const float* const x = p.x + cloud * p.points * p.channels;
    rows_ = {x, identify(x, p.points, p.channels, ids, copies_), p.channels, p.channels, 1};
    all_distinct_ = rows_.rows == p.points;
    if (all_distinct_) return;
    float* const kept = row_scratch.reserve(rows_.rows * p.channels);
    for (Index id = 0; id < rows_.rows; ++id) {
      std::copy_n(x + copies_[id] * p.channels, p.channels, kept + id * p.channels);
    }
    rows_.data = kept;
    // A counting sort by id.
    std::fill_n(starts_, rows_.rows + 2, 0);
    for (Index point = 0; point < p.points; ++point) starts_[ids[point] + 2] += ids[point] != kNone;
    std::partial_sum(starts_, starts_ + rows_.rows + 2, starts_);
    for (std::int32_t point = 0; point < p.points; ++point) {
      if (ids[point] == kNone) {
        complete_row(neighbors_ + point * k_, point, 1, k_);
      } else {
        copies_[starts_[ids[point] + 1]++] = point;
      }
    }
  }

  const Matrix& rows() const { return rows_; }
  // How many of them each list needs, the query included.
  Index wanted() const { return smaller(k_, rows_.rows); }

  // Writes the rows of the queries in the first `lanes` lanes, and of their copies.
  void write(Ints queries, Index lanes, const Neighbor* nearest) const {
    if (!all_distinct_) {
      for (int lane = 0; lane < lanes; ++lane) write_with_copies(queries[lane], nearest, lane);
      return;
    }
    for_each_vector(k_, [&](Index place, Index places) PCSSL_LAMBDA {
      Floats square[kLanes];
      PCSSL_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = with_bits(nearest[place + smaller<Index>(i, places - 1)].ids);
      }
      transpose(square);
      for (int lane = 0; lane < lanes; ++lane) {
        store_indices(neighbors_ + queries[lane] * k_ + place, bits_of(square[lane]), places);
      }
    });
    for (int lane = 0; lane < lanes; ++lane) {
      if (nearest[0].ids[lane] == queries[lane]) continue;
      // Another point is at distance zero, as -0 is from 0.
      Index* const row = neighbors_ + queries[lane] * k_;
      Index* const self = std::find(row, row + k_ - 1, queries[lane]);
      std::move_backward(row, self, self + 1), *row = queries[lane];
    }
  }

  void write(Ints queries, Index lanes, Shortlists<WholeKeys>& lists) const {
    thread_local Scratch<Neighbor> scratch;
    Neighbor* const nearest = scratch.reserve(wanted());
    lists.finish();
    for (Index i = 0; i < wanted(); ++i) nearest[i] = {with_bits(lists.distances(i)), lists.ids(i)};
    write(queries, lanes, nearest);
  }

 private:
  static constexpr std::int32_t kNone = -1;

  // Zero only for a point that is not finite.
  static std::uint32_t hash_of(const float* point, Index channels) {
    std::uint32_t hash = 0, spoiled = 0, salt = 0;
    for (Index c = 0; c < channels; ++c, salt += 0x9E3779B9) {
      std::uint32_t bits;
      std::memcpy(&bits, point + c, sizeof bits);
      spoiled |= (bits & 0x7F800000) + 0x00800000;  // carries from the highest exponent
      bits = ((bits ^ bits >> 15) + salt) * 0x85EBCA6B;
      hash += bits ^ bits >> 13;
    }
    return spoiled >> 31 ? 0 : hash | 1;
  }

  // Finds each point's id and each id's first point, and returns the number of ids.
  static Index identify(const float* x, Index points, Index channels, std::int32_t* ids,
                        std::int32_t* firsts) {
    thread_local Scratch<std::uint32_t> hash_scratch;
    thread_local Scratch<std::int32_t> table_scratch;
    std::uint32_t* const hashes = hash_scratch.reserve(points);
    for (Index i = 0; i < points; ++i) {
      hashes[i] = channels == 3 ? hash_of(x + i * 3, 3) : hash_of(x + i * channels, channels);
    }
    const Index slots = 8 * points;
    std::int32_t* const table = table_scratch.reserve(slots);
    std::fill_n(table, slots, kNone);
    std::int32_t count = 0;
    for (std::int32_t point = 0; point < points; ++point) {
      const auto differs = [&](Index other) {
        return hashes[other] != hashes[point] ||
               std::memcmp(x + other * channels, x + point * channels, channels * sizeof(float));
      };
      Index slot = hashes[point] * static_cast<std::uint64_t>(points) >> 29;
      while (table[slot] != kNone && differs(table[slot])) slot = slot + 1 < slots ? slot + 1 : 0;
      if (table[slot] == kNone && hashes[point] != 0) {
        table[slot] = firsts[count] = point, ids[point] = count++;
      } else {
        ids[point] = hashes[point] != 0 ? ids[table[slot]] : kNone;
      }
    }
    return count;
  }

  static PCSSL_INLINE void store_indices(Index* to, Ints indices, Index count) {
    auto* const words = reinterpret_cast<std::int32_t*>(to);
    store(words, shuffle<Interleaved<0>>(indices, Ints{}), 2 * count);
    if (2 * count <= kLanes) return;
    store(words + kLanes, shuffle<Interleaved<1>>(indices, Ints{}), 2 * count - kLanes);
  }

  void write_with_copies(Index query, const Neighbor* nearest, int lane) const {
    thread_local Scratch<std::int32_t> scratch;
    const Index k = k_;
    std::int32_t* const list = scratch.reserve(1 + 2 * k + kLanes) + 1;
    Index count = 0;
    for (Index i = 0, run = 0; i < wanted(); ++i) {
      if (i > 0 && nearest[i].distances[lane] != nearest[i - 1].distances[lane]) run = count;
      if (run == k) break;
      const Index id = nearest[i].ids[lane], start = starts_[id];
      const Index copies = smaller(k, starts_[id + 1] - start);
      for (Index j = 0; j < copies; j += kLanes) {
        store(list + count + j, load<Ints>(copies_ + start + j));
      }
      // Copies of points at equal distances interleave.
      if (run < count) std::sort(list + run, list + count + copies);
      count = smaller(k, count + copies);
    }
    for (Index copy = starts_[query]; copy < starts_[query + 1]; ++copy) {
      const std::int32_t point = copies_[copy];
      const bool too_late = copy - starts_[query] >= k;
      const Index self = too_late ? k : std::find(list, list + count, point) - list;
      Index* const row = neighbors_ + point * k;
      for_each_vector(count, [&](Index i, Index lanes) PCSSL_LAMBDA {
        const Ints moved = splat_int(i) + lane_numbers() <= splat_int(self);
        store_indices(row + i, moved ? load<Ints>(list + i - 1) : load<Ints>(list + i), lanes);
      });
      complete_row(row, point, count, k);
    }
  }

  Index k_;
  Index* neighbors_;
  // Unless all are distinct, an id's points are copies_[starts_[id]] up to the next id's.
  std::int32_t *starts_, *copies_;
  Matrix rows_;
  bool all_distinct_;
};

}  // namespace pcssl
