// For each point, the list of the items that name it. With these lists a scatter becomes a gather,
// which needs no float atomics and gives the same bits every time.
#pragma once

#include "common/device.cuh"

namespace pcssl {
namespace {

// Items come in groups: a point's edges, say. An entry names the group and the place in it.
struct WithSlot {
  using Entry = int;
  static constexpr int kMultiple = 1;
  __device__ static Entry entry(int item, int group) { return item / group << 8 | item % group; }
};

// An entry names the group alone. Lists are filled up to whole packs with the number of points.
struct PaddedGroups {
  using Entry = std::uint16_t;
  static constexpr int kMultiple = 4;
  __device__ static Entry entry(int item, int group) { return static_cast<Entry>(item / group); }
};

template <class Form>
struct Lists {
  int* starts;                    // (B, N + 1): where each point's list begins in its cloud's room
  typename Form::Entry* entries;  // (B, room), in order of item within a list
  Index points, room;

  __device__ const typename Form::Entry* begin(Index cloud, Index point) const {
    return entries + cloud * room + starts[cloud * (points + 1) + point];
  }
};
using Inversion = Lists<WithSlot>;

constexpr int kInversionThreads = 1024;
constexpr int kMostRuns = kInversionThreads / kWarp, kFewestRuns = 4;

// A stable counting sort by one block per cloud, in which each of `runs` warps owns a run of the
// items. Without `far_cursors` the cursors are in shared memory.
template <class Form, class T>
__global__ void __launch_bounds__(kInversionThreads, 1)
    invert_kernel(const T* all_targets, int items, int group, Lists<Form> out, int runs,
                  int* far_cursors, std::int32_t* bad_index) {
  const Index cloud = blockIdx.x;
  const auto points = static_cast<int>(out.points);
  const T* const targets = all_targets + cloud * items;
  int* const cursors = far_cursors ? far_cursors + cloud * runs * points : shared_memory<int>();
  int* const starts = out.starts + cloud * (points + 1);
  auto* const entries = out.entries + cloud * out.room;
  int* const own = cursors + smaller(warp_number(), runs - 1) * points;
  const Index length = round_up(ceil_div(items, runs), kWarp);
  const auto first = static_cast<int>(smaller<Index>(items, warp_number() * length));
  const auto end = static_cast<int>(smaller<Index>(items, first + length));

  for (int i = threadIdx.x; i < runs * points; i += kInversionThreads) cursors[i] = 0;
  __syncthreads();
  bool any_bad = false;
#pragma unroll 4
  for (int item = first + lane_number(); item < end; item += kWarp) {
    const Index target = targets[item], point = nearest_valid(target, points);
    any_bad |= point != target;
    atomicAdd(own + point, 1);
  }
  if (any_bad) atomicOr(bad_index, 1);
  __syncthreads();

  int placed = 0;
  for (int tile = 0; tile < points; tile += kInversionThreads) {
    const int point = tile + threadIdx.x;
    int count = 0;
    for (int run = 0; run < runs && point < points; ++run) count += cursors[run * points + point];
    const auto padded = static_cast<int>(round_up(count, Form::kMultiple));
    const Scanned scanned = block_scan<kInversionThreads>(padded);
    if (point < points) {
      int position = starts[point] = placed + scanned.before;
      for (int run = 0; run < runs; ++run) {
        const int in_run = cursors[run * points + point];
        cursors[run * points + point] = position;
        position += in_run;
      }
      for (; count < padded; ++count) entries[position++] = points;
    }
    placed += scanned.total;
  }
  if (threadIdx.x == 0) starts[points] = placed;
  __syncthreads();

  const auto target_of = [&](int item) {
    return item < end ? static_cast<int>(nearest_valid(targets[item], points)) : -1;
  };
  int next = target_of(first + lane_number());
  for (int batch = first; batch < end; batch += kWarp) {
    const int item = batch + lane_number(), point = next;
    next = target_of(item + kWarp);
    const unsigned peers = __match_any_sync(kAllLanes, point);
    const int rank = __popc(peers & ((1u << lane_number()) - 1));
    const int position = point < 0 ? 0 : own[point];
    __syncwarp();
    if (point >= 0) {
      entries[position + rank] = Form::entry(item, group);
      if (rank == 0) own[point] = position + __popc(peers);
    }
    __syncwarp();
  }
}

// `targets` is (B, items), and `group` is at most 256.
template <class Form = WithSlot, class T>
Lists<Form> invert(const Launch& launch, const T* targets, Index clouds, Index items, Index group,
                   Index points) {
  if (larger(points, ceil_div(items, group)) >= Index{1} << 22) {
    throw std::length_error("on a GPU, a backward pass takes fewer than 4,194,304 points a cloud");
  }
  const Index room = round_up(items + (Form::kMultiple - 1) * points, Form::kMultiple);
  const Lists<Form> lists{launch.workspace<int>(clouds * (points + 1)),
                          launch.workspace<typename Form::Entry>(clouds * room), points, room};
  const Index run_bytes = points * sizeof(int), fitting = Gpu(launch).spare_bytes() / run_bytes;
  const bool near = fitting >= kFewestRuns;
  const Index runs = near ? smaller<Index>(fitting, kMostRuns) : kMostRuns;
  start<kInversionThreads>(
      launch, "invert", invert_kernel<Form, T>, Grid(clouds, near ? runs * run_bytes : 0), targets,
      static_cast<int>(items), static_cast<int>(group), lists, static_cast<int>(runs),
      near ? nullptr : launch.workspace<int>(clouds * runs * points), launch.bad_index);
  return lists;
}

}  // namespace
}  // namespace pcssl
