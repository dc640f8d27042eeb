#include <cmath>
#include <vector>

#include "common/parallel.h"
#include "common/simd.h"
#include "farthest_points/farthest_points.h"

namespace pcssl {
namespace {

constexpr float kTaken = -1;  // below every distance
// Independent running maxima, so that one comparison need not wait for the last.
constexpr Index kChains = 2;
constexpr Index kStride = kChains * kLanes;
// Threads share a cloud in pieces of this many points; below two, waking them costs more.
constexpr Index kPiece = 8192;

struct Candidate {
  float distance = kTaken;
  Index point = 0;

  void consider(Candidate other) {
    if (other.distance > distance || (other.distance == distance && other.point < point)) {
      *this = other;
    }
  }
};

// A cloud by coordinate, and each point's squared distance to the nearest chosen one.
struct Columns {
  float *x, *y, *z, *nearest;
};

Columns transposed(const float* xyz, Index points, Index padded) {
  thread_local Scratch<float> scratch;
  float* memory = scratch.reserve(4 * padded);
  const Columns columns{memory, memory + padded, memory + 2 * padded, memory + 3 * padded};
  for (Index i = 0; i < padded; ++i) {
    const float* point = xyz + 3 * smaller(i, points - 1);
    columns.x[i] = point[0];
    columns.y[i] = point[1];
    columns.z[i] = point[2];
    const bool finite =
        std::isfinite(point[0]) && std::isfinite(point[1]) && std::isfinite(point[2]);
    columns.nearest[i] = i >= points ? kTaken : finite ? kInfinity : 0;
  }
  return columns;
}

// Lowers the distances in [begin, end) for the point just chosen, and returns the farthest.
Candidate sweep(const Columns columns, Index latest, Index begin, Index end) {
  const Floats x = splat(columns.x[latest]), y = splat(columns.y[latest]),
               z = splat(columns.z[latest]);
  Floats largest[kChains];
  Ints where[kChains] = {};
  for (Floats& chain : largest) chain = splat(kTaken);
  for (Index start = begin; start < end; start += kStride) {
    PCSSL_UNROLL
    for (Index chain = 0; chain < kChains; ++chain) {
      const Index i = start + chain * kLanes;
      const Floats dx = load(columns.x + i) - x, dy = load(columns.y + i) - y,
                   dz = load(columns.z + i) - z;
      const Floats distance = smaller(load(columns.nearest + i), dx * dx + dy * dy + dz * dz);
      store(columns.nearest + i, distance);
      where[chain] = distance > largest[chain] ? splat_int(i) : where[chain];
      largest[chain] = larger(largest[chain], distance);
    }
  }
  Floats top = largest[0];
  for (const Floats& chain : largest) top = larger(top, chain);
  const float farthest = -smallest_lane(-top);
  Candidate best{farthest, end};
  for (Index chain = 0; chain < kChains; ++chain) {
    unsigned tied = ~greater_bits(splat(farthest), largest[chain]) & ((1u << kLanes) - 1);
    for (; tied; tied &= tied - 1) {
      const int lane = __builtin_ctz(tied);
      best.point = smaller<Index>(best.point, where[chain][lane] + lane);
    }
  }
  return best;
}

template <class FindNext>
void sample(const FarthestPoints& job, Index cloud, FindNext find_next) {
  const Index padded = round_up(job.points, kStride);
  const Columns columns = transposed(job.xyz + cloud * job.points * 3, job.points, padded);
  Index* chosen = job.chosen + cloud * job.count;
  chosen[0] = 0;
  for (Index slot = 1; slot < job.count; ++slot) {
    columns.nearest[chosen[slot - 1]] = kTaken;
    chosen[slot] = find_next(columns, chosen[slot - 1], padded).point;
  }
}

}  // namespace

void run(const FarthestPoints& job, const Launch& launch) {
  if (job.clouds >= launch.threads || job.points < 2 * kPiece) {
    return parallel_for(launch, job.clouds, [&](Index cloud) {
      sample(job, cloud, [](const Columns& columns, Index latest, Index padded) {
        return sweep(columns, latest, 0, padded);
      });
    });
  }
  const Index pieces = smaller<Index>(launch.threads, job.points / kPiece);
  std::vector<Candidate> found(pieces);
  for (Index cloud = 0; cloud < job.clouds; ++cloud) {
    sample(job, cloud, [&](const Columns& columns, Index latest, Index padded) {
      const Index size = round_up(ceil_div(padded, pieces), kStride);
      // A static schedule keeps each piece in one core's cache from step to step.
#pragma omp parallel for num_threads(launch.threads) schedule(static)
      for (Index piece = 0; piece < pieces; ++piece) {
        found[piece] = sweep(columns, latest, piece * size, smaller(padded, (piece + 1) * size));
      }
      Candidate best;
      for (const Candidate& candidate : found) best.consider(candidate);
      return best;
    });
  }
}

}  // namespace pcssl
