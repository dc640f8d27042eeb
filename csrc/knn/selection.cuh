// A warp's best scores so far, sorted across its lanes' registers. NaN marks a score to pass over.
#pragma once

#include "common/device.cuh"

namespace pcssl {

// The `wanted`-th largest of the lanes' values, by a bitonic sort. No value may be NaN.
__device__ __forceinline__ float wanted_largest(float value, int wanted) {
#pragma unroll
  for (int size = 2; size <= kWarp; size *= 2) {
#pragma unroll
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const float other = __shfl_xor_sync(kAllLanes, value, distance);
      const bool keeps_larger = ((lane_number() & size) == 0) == ((lane_number() & distance) == 0);
      value = keeps_larger ? fmaxf(value, other) : fminf(value, other);
    }
  }
  return __shfl_sync(kAllLanes, value, wanted - 1);
}

// Place slot * 32 + lane, highest first. The list ends in the last place, so that the score to beat
// is always in the same register, and the places before its start hold infinity.
template <int Slots>
struct WarpShortlist {
  float score[Slots];
  int index[Slots];

  __device__ __forceinline__ static int rank(int slot, int wanted) {
    return slot * kWarp + lane_number() - (Slots * kWarp - wanted);
  }

  __device__ __forceinline__ void clear(int wanted) {
#pragma unroll
    for (int s = 0; s < Slots; ++s)
      score[s] = rank(s, wanted) < 0 ? INFINITY : -INFINITY, index[s] = -1;
  }

  __device__ __forceinline__ float to_beat() const {
    return __shfl_sync(kAllLanes, score[Slots - 1], kWarp - 1);
  }

  // Behind any equal score, since candidates come in order of index.
  __device__ __forceinline__ void insert(float candidate, int point) {
    const int lower = (lane_number() + kWarp - 1) % kWarp;
#pragma unroll
    for (int s = Slots - 1; s >= 0; --s) {
      const bool wraps = lane_number() == kWarp - 1;
      const float wrapped = s > 0 ? score[s > 0 ? s - 1 : 0] : INFINITY;
      const float before = __shfl_sync(kAllLanes, wraps ? wrapped : score[s], lower);
      const int whose = __shfl_sync(kAllLanes, wraps ? index[s > 0 ? s - 1 : 0] : index[s], lower);
      if (score[s] < candidate) {
        score[s] = before < candidate ? before : candidate;
        index[s] = before < candidate ? whose : point;
      }
    }
  }

  // scores[r] belongs to point first + r * 32 + lane.
  template <int Count>
  __device__ __forceinline__ void merge(float (&scores)[Count], int first, int wanted) {
    float bar = to_beat(), maxima[Slots], highest = -INFINITY;
#pragma unroll
    for (int s = 0; s < Slots; ++s) {
      maxima[s] = -INFINITY;
#pragma unroll
      for (int r = s; r < Count; r += Slots) maxima[s] = larger(maxima[s], scores[r]);
      highest = larger(highest, maxima[s]);
    }
    const int hopeful = __popc(__ballot_sync(kAllLanes, highest > bar));
    if (hopeful == 0) return;

    // Where many would get in only to be pushed out again, the lanes' maxima give a floor first.
    const int share = (wanted + Slots - 1) / Slots;
    float floor = -INFINITY;
    if (hopeful >= share) {
      floor = INFINITY;
#pragma unroll
      for (int s = 0; s < Slots; ++s) floor = smaller(floor, wanted_largest(maxima[s], share));
    }
#pragma unroll
    for (int r = 0; r < Count; ++r) {
      float own = scores[r] >= floor ? scores[r] : -INFINITY;
      while (const unsigned waiting = __ballot_sync(kAllLanes, own > bar)) {
        const int lane = __ffs(waiting) - 1;
        insert(__shfl_sync(kAllLanes, own, lane), first + r * kWarp + lane);
        if (lane == lane_number()) own = -INFINITY;
        bar = to_beat();
      }
    }
  }
};

}  // namespace pcssl
