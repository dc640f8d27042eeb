// A quad's choice of one query's nearest points. A NaN score is never chosen.
#pragma once

#include "knn/scores.cuh"

namespace pcssl {
namespace {

// A score that at least k of the quad's `maxima` reach, and hardly more.
template <int Count>
__device__ __forceinline__ float reached_by(int k, const float (&maxima)[Count]) {
  float low = INFINITY, high = -INFINITY;
  PCSSL_EACH(i, Count) low = fminf(low, maxima[i]), high = fmaxf(high, maxima[i]);
  low = quad_reduce(low, Smallest{}), high = quad_reduce(high, Largest{});
#pragma unroll 1
  for (int round = 0; round < 9; ++round) {
    const float middle = 0.5f * low + 0.5f * high;
    float reaching = 0;
    PCSSL_EACH(i, Count) reaching += maxima[i] >= middle ? 1.0f : 0.0f;
    const bool enough = quad_reduce(reaching, Sum{}) >= k;
    low = enough ? middle : low, high = enough ? high : middle;
  }
  // One of the scores itself, so that copies of a point tie with it.
  float least = INFINITY;
  PCSSL_EACH(i, Count) least = maxima[i] >= low ? fminf(least, maxima[i]) : least;
  return fmaxf(quad_reduce(least, Smallest{}), -FLT_MAX);
}

struct alignas(8) Candidate {
  float score;
  int point;
};

// The points that have reached a bar so far, in shared memory. They come in order of index.
struct Shortlist {
  Candidate* entries;
  int self, k, count;
  float bar, bar_when_full;  // once k are listed, a later point must do better than tie

  __device__ Shortlist(Candidate* room, int query, int neighbors, float reached)
      : entries(room),
        self(query),
        k(neighbors),
        count(0),
        bar(reached),
        bar_when_full(nextafterf(reached, INFINITY)) {}

  // A step always fits beside k entries. The length is odd, to spread the quads over the banks.
  static int room_for(Index k) {
    return static_cast<int>(k + larger<Index>(kStep, smaller<Index>(k + 16, 2 * kStep))) | 1;
  }

  // Larger for the nearer point, then for the lower index. The query itself comes last.
  __device__ __forceinline__ std::uint64_t key(const Candidate& entry) const {
    const std::uint32_t bits = __float_as_uint(entry.score + 0.0f);
    const std::uint32_t ordered = bits ^ (static_cast<std::int32_t>(bits) >> 31 | 0x80000000u);
    return std::uint64_t{entry.point == self ? 0 : ordered} << 32 |
           static_cast<std::uint32_t>(~entry.point);
  }

  // Calls visit(entry, rank) for this lane's share of the entries.
  template <int AtOnce, class Visit>
  __device__ __forceinline__ void for_each_ranked(Visit visit) const {
    for (int first = quad_lane(); first < count; first += kQuad * AtOnce) {
      std::uint64_t own[AtOnce];
      float ranks[AtOnce] = {};  // as floats, they are counted beside the comparisons
      PCSSL_EACH(i, AtOnce) own[i] = key(entries[smaller(first + i * kQuad, count - 1)]);
#pragma unroll 2
      for (int other = 0; other < count; ++other) {
        const std::uint64_t theirs = key(entries[other]);
        PCSSL_EACH(i, AtOnce) if (theirs > own[i]) ranks[i] += 1;
      }
      PCSSL_EACH(i, AtOnce)
      if (first + i * kQuad < count) visit(entries[first + i * kQuad], static_cast<int>(ranks[i]));
    }
  }

  // Keeps the best k. Only clouds in an unlucky order need this.
  __device__ __forceinline__ void prune() {
    std::uint64_t cut = 0;
    float lowest = -INFINITY;
    __syncwarp();
    for_each_ranked<1>([&](const Candidate& entry, int rank) {
      if (rank == k - 1) cut = key(entry), lowest = entry.point == self ? lowest : entry.score;
    });
    cut = quad_reduce(cut, Largest{}), lowest = quad_reduce(lowest, Largest{});
    __syncwarp();
    for (int i = 0, kept = 0; i < count && quad_lane() == 0; ++i) {
      if (key(entries[i]) >= cut) entries[kept++] = entries[i];
    }
    __syncwarp();
    count = smaller(count, k);
    bar_when_full = larger(bar_when_full, nextafterf(lowest, INFINITY));
  }

  // The quad adds `total` entries, this lane's after `before` of them.
  __device__ __forceinline__ void add(const float (&scores)[kLanePoints], int first_point,
                                      int before, int total) {
    Candidate* next = entries + count + before;
    PCSSL_EACH(i, kLanePoints) if (scores[i] >= bar)* next++ = {scores[i], first_point + i};
    count += total;
    bar = count >= k ? bar_when_full : bar;
  }

  // `row` is null for a query beyond the cloud.
  __device__ __forceinline__ void write(Index* row) const {
    int filled = 0;
    __syncwarp();
    for_each_ranked<8>([&](const Candidate& entry, int rank) {
      if (row && rank < k - 1 && entry.point != self) row[1 + rank] = entry.point, ++filled;
    });
    filled = quad_reduce(filled, Sum{});
    __syncwarp();
    if (row && quad_lane() == 0) complete_row(row, self, 1 + filled, k);
  }
};

}  // namespace
}  // namespace pcssl
