// A warp owns a few queries. It scores them against a tile of points with all sums in registers,
// and selects from those registers, so that no score ever reaches memory.
#include "knn/frame.cuh"
#include "knn/selection.cuh"

namespace pcssl {
namespace {

constexpr int kPointsPerLane = 8, kTile = kPointsPerLane * kWarp;
// Three blocks of this size leave each thread the registers for its sums and lists.
constexpr int kSearchThreads = 128;
static_assert(kTile == kThreads, "packing gives each thread one point of a tile");

// The clouds as tiles of (channels, kTile), centred where they are scored by dot products.
struct Packed {
  float* tiles;
  float* offsets;  // (B, tiles, kTile): what a score starts from; NaN beyond the last point
  int tiles_per_cloud, channels;
};

// A lane reads four places of a tile at once, and must get points 32 apart.
__device__ __forceinline__ int point_at(int place) {
  return place / (4 * kWarp) * (4 * kWarp) + place % 4 * kWarp + place / 4 % kWarp;
}

__global__ void pack_kernel(const Knn p, const float* centres, const Packed packed) {
  const Index tile = blockIdx.x, cloud = tile / packed.tiles_per_cloud;
  const Index point = tile % packed.tiles_per_cloud * kTile + point_at(threadIdx.x);
  float squares = 0;
  for (Index c = 0; c < packed.channels; ++c) {
    float value = 0;
    if (point < p.points && c < p.channels) {
      value = p.x[(cloud * p.points + point) * p.channels + c];
      if (centres) value -= centres[cloud * p.channels + c], squares += value * value;
    }
    packed.tiles[(tile * packed.channels + c) * kTile + threadIdx.x] = value;
  }
  packed.offsets[tile * kTile + threadIdx.x] = point < p.points ? -0.5f * squares : NAN;
}

template <bool Direct, int Slots>
struct Search {
  static constexpr int kDepth = Direct ? 4 : 16;  // channels in shared memory at once
  static constexpr int kWarpQueries = Slots <= 2 && !Direct ? 8 : 4;
  static constexpr int kQueries = kWarpQueries * kSearchThreads / kWarp;
  static_assert(kDepth * kQueries <= 4 * kSearchThreads, "one copy a thread fetches the queries");

  struct alignas(16) Stage {
    float points[kDepth][kTile];
    float queries[kDepth][kQueries];
  };

  // Starts the copy of kDepth channels. It goes on while the other stage is being multiplied.
  __device__ __forceinline__ static void fetch(Stage& stage, const float* points,
                                               const float* queries) {
#pragma unroll
    for (int i = 4 * threadIdx.x; i < kDepth * kTile; i += 4 * kSearchThreads) {
      __pipeline_memcpy_async(&stage.points[i / kTile][i % kTile], points + i, 16);
    }
    const int c = 4 * threadIdx.x / kQueries, query = 4 * threadIdx.x % kQueries;
    if (c < kDepth)
      __pipeline_memcpy_async(&stage.queries[c][query], queries + c * kTile + query, 16);
    __pipeline_commit();
  }

  __device__ __forceinline__ static void score(const Stage& stage,
                                               float (&sums)[kWarpQueries][kPointsPerLane]) {
#pragma unroll 4
    for (int c = 0; c < kDepth; ++c) {
      const Pack<4> points[2] = {load<4>(&stage.points[c][4 * lane_number()]),
                                 load<4>(&stage.points[c][4 * (kWarp + lane_number())])};
      PCSSL_EACH(group, kWarpQueries / 4) {
        const Pack<4> queries =
            load<4>(&stage.queries[c][warp_number() * kWarpQueries + 4 * group]);
        PCSSL_EACH(q, 4) PCSSL_EACH(r, kPointsPerLane) {
          float& sum = sums[4 * group + q][r];
          const float point = points[r / 4][r % 4], difference = point - queries[q];
          sum = Direct ? fmaf(-difference, difference, sum) : fmaf(point, queries[q], sum);
        }
      }
    }
  }
};

template <int Slots>
__device__ __forceinline__ void write_neighbors(const WarpShortlist<Slots>& list, int self, int k,
                                                Index* to) {
  int filled = 1;
  PCSSL_EACH(s, Slots) {
    if (list.index[s] >= 0) to[1 + list.rank(s, k - 1)] = list.index[s];
    filled += __popc(__ballot_sync(kAllLanes, list.index[s] >= 0));
  }
  __syncwarp();
  if (lane_number() == 0) complete_row(to, self, filled, k);
}

template <bool Direct, int Slots>
__global__ void __launch_bounds__(kSearchThreads, Slots == 1 ? 3 : 2)
    search_kernel(const Knn p, const Packed packed) {
  using S = Search<Direct, Slots>;
  __shared__ typename S::Stage stages[2];
  const int tiles = packed.tiles_per_cloud, chunks = packed.channels / S::kDepth;
  const int per_cloud = tiles * (kTile / S::kQueries), wanted = static_cast<int>(p.k) - 1;
  const Index cloud = blockIdx.x / per_cloud;
  const int first_place = blockIdx.x % per_cloud * S::kQueries;
  if (point_at(first_place) >= p.points) return;
  constexpr Index kChunk = S::kDepth * kTile;
  const float* points = packed.tiles + cloud * tiles * chunks * kChunk;
  const float* const queries = points + first_place / kTile * chunks * kChunk + first_place % kTile;
  const int own_place = first_place + warp_number() * S::kWarpQueries;

  WarpShortlist<Slots> lists[S::kWarpQueries];
  PCSSL_EACH(q, S::kWarpQueries) lists[q].clear(wanted);
  S::fetch(stages[0], points, queries);
  for (int tile = 0, stage = 0; tile < tiles; ++tile) {
    float sums[S::kWarpQueries][kPointsPerLane];
    PCSSL_EACH(half, 2) {
      const Pack<4> offsets = load<4>(packed.offsets + (cloud * tiles + tile) * kTile +
                                      4 * (half * kWarp + lane_number()));
      PCSSL_EACH(q, S::kWarpQueries) PCSSL_EACH(r, 4) sums[q][4 * half + r] = offsets[r];
    }
    for (int chunk = 1; chunk <= chunks; ++chunk, stage ^= 1) {
      __pipeline_wait_prior(0);
      __syncthreads();  // this stage has arrived, and everyone is done with the other
      if (chunk < chunks || tile + 1 < tiles) {
        S::fetch(stages[stage ^ 1], points += kChunk,
                 queries + (chunk < chunks ? chunk : 0) * kChunk);
      }
      S::score(stages[stage], sums);
    }
    PCSSL_EACH(q, S::kWarpQueries) {
      const int self = point_at(own_place + q) - tile * kTile - lane_number();
      PCSSL_EACH(r, kPointsPerLane) sums[q][r] = self == r * kWarp ? NAN : sums[q][r];
      if (wanted > 0) lists[q].merge(sums[q], tile * kTile, wanted);
    }
  }
  PCSSL_EACH(q, S::kWarpQueries) {
    const int self = point_at(own_place + q);
    if (self >= p.points) continue;
    write_neighbors(lists[q], self, wanted + 1, p.neighbors + (cloud * p.points + self) * p.k);
  }
}

template <bool Direct, int Slots>
void search(const Knn& p, const Launch& launch) {
  using S = Search<Direct, Slots>;
  const float* const centres = Direct ? nullptr : find_frame<1>(p, launch).centres;
  const Index per_cloud = ceil_div(p.points, kTile), tiles = p.clouds * per_cloud;
  const Index channels = round_up(p.channels, S::kDepth);
  const Packed packed{launch.workspace<float>(tiles * channels * kTile),
                      launch.workspace<float>(tiles * kTile), static_cast<int>(per_cloud),
                      static_cast<int>(channels)};
  start(launch, "knn", pack_kernel, tiles, p, centres, packed);
  start<kSearchThreads>(launch, "knn", search_kernel<Direct, Slots>, tiles * (kTile / S::kQueries),
                        p, packed);
}

template <bool Direct>
void search(const Knn& p, const Launch& launch) {
  if (p.k - 1 <= kWarp) return search<Direct, 1>(p, launch);
  if (p.k - 1 <= 2 * kWarp) return search<Direct, 2>(p, launch);
  search<Direct, kMostGpuNeighbors / kWarp>(p, launch);
}

}  // namespace

void run(const Knn& p, const Launch& launch) {
  require_gpu_neighbors(p.k);
  p.channels <= kMostDirectChannels ? search<true>(p, launch) : search<false>(p, launch);
}

}  // namespace pcssl
