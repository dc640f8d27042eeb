// A task is one view. Its points are kept as one array per axis, so that every pass vectorises.
#include <algorithm>
#include <numeric>

#include "common/parallel.h"
#include "common/simd.h"
#include "views/geometry.h"

namespace pcssl {
namespace {

struct Cloud {
  float* axis[3];
  std::int32_t* source;
  Index count;

  PCSSL_INLINE Point operator[](Index i) const { return {{axis[0][i], axis[1][i], axis[2][i]}}; }
  PCSSL_INLINE void set(Index i, const Point& point) const {
    for (int a = 0; a < 3; ++a) axis[a][i] = point[a];
  }
};

struct CloudScratch {
  Scratch<float> coordinates;
  Scratch<std::int32_t> sources;

  Cloud reserve(Index count) {
    const Index stride = count + 16;  // the axes must not share cache sets
    float* data = coordinates.reserve(3 * stride);
    return {{data, data + stride, data + 2 * stride}, sources.reserve(count), count};
  }
};

Box bounds_of(const Cloud& cloud) {
  Box box;
  for (int a = 0; a < 3; ++a) {
    Floats low = splat(kInfinity), high = splat(-kInfinity);
    for_each_vector(cloud.count, [&](Index i, Index lanes) PCSSL_LAMBDA {
      const Floats values =
          lane_numbers() < splat_int(lanes) ? load(cloud.axis[a] + i, lanes) : kNaN;
      low = smaller(low, values), high = larger(high, values);
    });
    box.low[a] = smallest_lane(low), box.high[a] = -smallest_lane(-high);
  }
  return box;
}

// Crops to a box or drops one, unless every attempt leaves too few points or all of them.
void cut(Cloud& cloud, const Policy& policy, const ViewRandom& random, Stream kind, Index fewest) {
  if (!wants_box(policy, random, kind)) return;
  thread_local Scratch<std::int32_t> scratch;
  std::int32_t* const keep = scratch.reserve(cloud.count);
  const Cloud all = cloud;
  const Box bounds = bounds_of(all);
  for (int attempt = 0; attempt < kBoxAttempts; ++attempt) {
    const Box box =
        draw_box(policy, random, kind, attempt, bounds, all.count, [&](Index i) { return all[i]; });
    std::int32_t kept = 0;
#pragma omp simd reduction(+ : kept)
    for (Index i = 0; i < all.count; ++i) kept += keep[i] = box.holds(all[i]) == (kind == kCrop);
    if (kept < fewest || kept == all.count) continue;
    Index next = 0;
    for (Index i = 0; i < all.count; next += keep[i++]) {
      all.set(next, all[i]);
      all.source[next] = all.source[i];
    }
    cloud.count = kept;
    return;
  }
}

void normalize(const Cloud cloud) {
  for (float* values : cloud.axis) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Index i = 0; i < cloud.count; ++i) sum += values[i];
    const auto centre = static_cast<float>(sum / cloud.count);
    for (Index i = 0; i < cloud.count; ++i) values[i] -= centre;
  }
  Floats farthest{};
  for_each_vector(cloud.count, [&](Index i, Index lanes) PCSSL_LAMBDA {
    Floats square{};
    for (const float* values : cloud.axis)
      square += load(values + i, lanes) * load(values + i, lanes);
    farthest = larger(farthest, square);
  });
  const float factor = inverse_radius(-smallest_lane(-farthest));
  for (float* values : cloud.axis) {
    for (Index i = 0; i < cloud.count; ++i) values[i] *= factor;
  }
}

// Shuffle's own walk, for all slots together: each round scrambles those still out of range.
void resample(const Cloud from, const ViewRandom& random, const Cloud to) {
  thread_local Scratch<std::uint32_t> scratch;
  const Shuffle shuffle(random, from.count);
  const Index distinct = smaller(from.count, to.count);
  std::uint32_t* const chosen = scratch.reserve(3 * distinct);
  std::uint32_t *const slots = chosen + distinct, *const values = slots + distinct;
  std::iota(slots, slots + distinct, 0u);
  std::iota(values, values + distinct, 0u);
  for (Index pending = distinct; pending > 0;) {
    for (Index i = 0; i < pending; ++i) values[i] = shuffle.scramble(values[i]);
    Index next = 0;
    for (Index i = 0; i < pending; ++i) {
      const std::uint32_t slot = slots[i], value = values[i];
      chosen[slot] = values[next] = value;
      slots[next] = slot;
      next += value >= from.count;
    }
    pending = next;
  }
  for (Index first = 0; first < to.count; first += distinct) {
    for (Index i = 0; i < smaller(distinct, to.count - first); ++i) {
      to.set(first + i, from[chosen[i]]);
      to.source[first + i] = from.source[chosen[i]];
    }
  }
}

void make_view(const Views& p, Index view, Index cloud) {
  thread_local CloudScratch kept_scratch, slot_scratch;
  const Policy policy = p.policies[p.hard[cloud]];
  const ViewRandom random(p, view, cloud);
  const float* const stored = p.stored + p.batch[cloud] * p.stored_points * 3;
  Cloud kept = kept_scratch.reserve(p.stored_points);
#pragma omp simd
  for (Index i = 0; i < kept.count; ++i) {
    for (int a = 0; a < 3; ++a) kept.axis[a][i] = stored[3 * i + a];
  }
  std::iota(kept.source, kept.source + kept.count, 0);
  cut(kept, policy, random, kCrop, fewest_kept(policy, p.stored_points));
  cut(kept, policy, random, kDrop, fewest_kept(policy, p.stored_points));
  if (policy.normalize > 0) normalize(kept);

  const Cloud slots = slot_scratch.reserve(p.points);
  const auto count = static_cast<std::int32_t>(p.points);
  resample(kept, random, slots);
  const Linear map = draw_linear(policy, random);
#pragma GCC ivdep
  for (std::int32_t i = 0; i < count; ++i) slots.set(i, map(slots[i]));
  const Point offset = draw_offset(policy, random, bounds_of(slots));

  const Index out = view * p.clouds + cloud;
  float* const xyz = p.xyz + out * p.points * 3;
  Index* const source = p.source + out * p.points;
#pragma GCC ivdep
  for (std::int32_t i = 0; i < count; ++i) {
    const Point jitter = draw_jitter(policy, random, i);
    for (int a = 0; a < 3; ++a) xyz[3 * Index{i} + a] = slots.axis[a][i] + offset[a] + jitter[a];
  }
  std::copy_n(slots.source, count, source);
  std::memcpy(p.linear + out * 9, &map, sizeof(map));

  const float rate = dropout_rate(policy, random);
  if (rate == 0) return;
  std::int32_t* const replacement = slots.source;
  for (std::int32_t i = 0; i < count; ++i) replacement[i] = dropped_out(random, i, rate) ? 0 : i;
  for (Index i = 0; i < count; ++i) {
    for (int a = 0; a < 3; ++a) xyz[3 * i + a] = xyz[3 * Index{replacement[i]} + a];
    source[i] = source[replacement[i]];
  }
}

}  // namespace

void run(const Views& p, const Launch& launch) {
  require_indices(launch, "batch", p.batch, p.clouds, p.stored_clouds);
  parallel_for(launch, p.views * p.clouds,
               [&](Index task) { make_view(p, task % p.views, task / p.views); });
}

}  // namespace pcssl
