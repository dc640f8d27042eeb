// For each point, the list of the items that name it. With these lists a scatter becomes a gather,
// which needs no float atomics and gives the same bits every time.
#pragma once

#include "common/device.cuh"

namespace pcssl {
namespace {

struct Inversion {
  int* starts;   // (B, N + 1): where each point's list begins among its cloud's entries
  int* entries;  // (B, items), in order of item within a list; item e is e / group << 8 | e % group
  Index points, items;

  __device__ const int* begin(Index cloud, Index point) const {
    return entries + cloud * items + starts[cloud * (points + 1) + point];
  }
};

constexpr int kInversionThreads = 1024;
constexpr int kRuns = kInversionThreads / kWarp;

// A stable counting sort by one block per cloud, in which each warp owns a run of the items.
template <class T>
__global__ void __launch_bounds__(kInversionThreads)
    invert_kernel(const T* all_targets, int group, Inversion out, int* all_cursors,
                  std::int32_t* bad_index) {
  const Index cloud = blockIdx.x, points = out.points;
  const T* const targets = all_targets + cloud * out.items;
  int* const cursors = all_cursors + cloud * kRuns * points;  // (kRuns, N)
  int* const starts = out.starts + cloud * (points + 1);
  int* const own = cursors + warp_number() * points;
  const Index length = round_up(ceil_div(out.items, kRuns), kWarp);
  const Index first = warp_number() * length, end = smaller(out.items, first + length);

  for (Index i = threadIdx.x; i < kRuns * points; i += kInversionThreads) cursors[i] = 0;
  __syncthreads();
  for (Index item = first + lane_number(); item < end; item += kWarp) {
    atomicAdd(own + clamped(targets[item], points, bad_index), 1);
  }
  __syncthreads();

  int placed = 0;
  for (Index tile = 0; tile < points; tile += kInversionThreads) {
    const Index point = tile + threadIdx.x;
    int count = 0;
    for (int run = 0; run < kRuns && point < points; ++run) count += cursors[run * points + point];
    const Scanned scanned = block_scan<kInversionThreads>(count);
    if (point < points) {
      int position = starts[point] = placed + scanned.before;
      for (int run = 0; run < kRuns; ++run) {
        const int in_run = cursors[run * points + point];
        cursors[run * points + point] = position;
        position += in_run;
      }
    }
    placed += scanned.total;
  }
  if (threadIdx.x == 0) starts[points] = placed;
  __syncthreads();

  for (Index batch = first; batch < end; batch += kWarp) {
    const int item = static_cast<int>(batch) + lane_number();
    const int point = item < end ? static_cast<int>(clamped(targets[item], points, bad_index)) : -1;
    const unsigned peers = __match_any_sync(kAllLanes, point);
    const int rank = __popc(peers & ((1u << lane_number()) - 1));
    const int position = point < 0 ? 0 : own[point];
    __syncwarp();
    if (point >= 0) {
      out.entries[cloud * out.items + position + rank] = item / group << 8 | item % group;
      if (rank == 0) own[point] = position + __popc(peers);
    }
    __syncwarp();
  }
}

// `targets` is (B, items), and `group` is at most 256.
template <class T>
Inversion invert(const Launch& launch, const T* targets, Index clouds, Index items, Index group,
                 Index points) {
  if (ceil_div(items, group) >= Index{1} << 22) {
    throw std::length_error("on a GPU, a backward pass takes fewer than 4,194,304 points a cloud");
  }
  const Inversion inversion{launch.workspace<int>(clouds * (points + 1)),
                            launch.workspace<int>(clouds * items), points, items};
  start<kInversionThreads>(launch, "invert", invert_kernel<T>, clouds, targets,
                           static_cast<int>(group), inversion,
                           launch.workspace<int>(clouds * kRuns * points), launch.bad_index);
  return inversion;
}

}  // namespace
}  // namespace pcssl
