// A block makes one view. Every thread draws the view's own random numbers, so all of them take
// the same branches and nothing needs to be broadcast.
#include "common/device.cuh"
#include "views/geometry.h"

namespace pcssl {
namespace {

struct Cloud {
  const float* stored;
  int* source;  // of the points that are still kept, in order
  int count;

  __device__ Point operator[](Index i) const {
    const float* const at = stored + 3 * Index{source[i]};
    return {{at[0], at[1], at[2]}};
  }
};

template <class PointAt>
__device__ Box bounds_of(Index count, PointAt point_at) {
  Box box = Box::empty();
  for (Index i = threadIdx.x; i < count; i += kThreads) {
    const Point point = point_at(i);
    for (int a = 0; a < 3; ++a) {
      box.low[a] = smaller(box.low[a], point[a]), box.high[a] = larger(box.high[a], point[a]);
    }
  }
#pragma unroll
  for (int a = 0; a < 3; ++a) {
    box.low[a] = block_reduce(box.low[a], Smallest{});
    box.high[a] = block_reduce(box.high[a], Largest{});
  }
  return box;
}

__device__ void cut(Cloud& cloud, const Policy& policy, const ViewRandom& random, Stream kind,
                    Index fewest) {
  if (!wants_box(policy, random, kind)) return;
  const auto point_at = [&](Index i) { return cloud[i]; };
  const Box bounds = bounds_of(cloud.count, point_at);
  for (int attempt = 0; attempt < kBoxAttempts; ++attempt) {
    const Box box = draw_box(policy, random, kind, attempt, bounds, cloud.count, point_at);
    const auto keeps = [&](int i) {
      return i < cloud.count && box.holds(cloud[i]) == (kind == kCrop);
    };
    int kept = 0;
    for (int i = threadIdx.x; i < cloud.count; i += kThreads) kept += keeps(i);
    kept = block_scan(kept).total;
    if (kept < fewest || kept == cloud.count) continue;
    // In place: a tile is read before the scan's barriers, and moves only towards the front.
    for (int tile = 0, placed = 0; tile < cloud.count; tile += kThreads) {
      const int i = tile + threadIdx.x, source = keeps(i) ? cloud.source[i] : -1;
      const Scanned scanned = block_scan(source >= 0);
      if (source >= 0) cloud.source[placed + scanned.before] = source;
      placed += scanned.total;
    }
    __syncthreads();
    cloud.count = kept;
    return;
  }
}

struct UnitSphere {
  Point centre;
  float factor;

  __device__ Point operator()(Point point) const {
    for (int a = 0; a < 3; ++a) point[a] = (point[a] - centre[a]) * factor;
    return point;
  }
};

__device__ UnitSphere unit_sphere_of(const Cloud& cloud) {
  double sums[3] = {};
  for (int i = threadIdx.x; i < cloud.count; i += kThreads) {
    for (int a = 0; a < 3; ++a) sums[a] += cloud[i][a];
  }
  UnitSphere sphere{{}, 1};
#pragma unroll
  for (int a = 0; a < 3; ++a) {
    const double sum = block_reduce(sums[a], Sum{});
    sphere.centre[a] = static_cast<float>(sum / cloud.count);
  }
  float farthest = 0;
  for (int i = threadIdx.x; i < cloud.count; i += kThreads) {
    const Point point = sphere(cloud[i]);
    farthest = larger(farthest, point[0] * point[0] + point[1] * point[1] + point[2] * point[2]);
  }
  sphere.factor = inverse_radius(block_reduce(farthest, Largest{}));
  return sphere;
}

__global__ void __launch_bounds__(kThreads, 1)
    views_kernel(const Views p, int* kept_points, std::int32_t* bad_index) {
  const Index out = blockIdx.x, number = out % p.clouds;
  const Policy policy = p.policies[p.hard[number]];
  const ViewRandom random(p, out / p.clouds, number);
  Cloud cloud{p.stored + clamped(p.batch[number], p.stored_clouds, bad_index) * p.stored_points * 3,
              kept_points + out * p.stored_points, static_cast<int>(p.stored_points)};
  for (int i = threadIdx.x; i < cloud.count; i += kThreads) cloud.source[i] = i;
  __syncthreads();
  cut(cloud, policy, random, kCrop, fewest_kept(policy, p.stored_points));
  cut(cloud, policy, random, kDrop, fewest_kept(policy, p.stored_points));
  const UnitSphere sphere = policy.normalize > 0 ? unit_sphere_of(cloud) : UnitSphere{{}, 1};

  const Shuffle shuffle(random, cloud.count);
  const Linear map = draw_linear(policy, random);
  const auto posed = [&](Index slot) {
    return map(sphere(cloud[shuffle[static_cast<unsigned>(slot)]]));
  };
  const Point offset = draw_offset(policy, random, bounds_of(p.points, posed));
  const float rate = dropout_rate(policy, random);
  for (unsigned i = threadIdx.x; i < p.points; i += kThreads) {
    const unsigned slot = dropped_out(random, i, rate) ? 0 : i;
    const Point point = posed(slot), jitter = draw_jitter(policy, random, slot);
    for (int a = 0; a < 3; ++a)
      p.xyz[(out * p.points + i) * 3 + a] = point[a] + offset[a] + jitter[a];
    p.source[out * p.points + i] = cloud.source[shuffle[slot]];
  }
  if (threadIdx.x == 0) *reinterpret_cast<Linear*>(p.linear + out * 9) = map;
}

}  // namespace

void run(const Views& p, const Launch& launch) {
  const Index count = p.views * p.clouds;
  start(launch, "views", views_kernel, count, p, launch.workspace<int>(count * p.stored_points),
        launch.bad_index);
}

}  // namespace pcssl
