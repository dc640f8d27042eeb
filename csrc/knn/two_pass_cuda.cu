// A warp scores its queries against the whole cloud twice, and no score reaches memory.
//
// The first pass deals the points into groups and keeps each group's best score. The k-th best of
// those is a bar that at least k points reach, and few more. The second pass lists them.
#include "knn/shortlist.cuh"

namespace pcssl {
namespace {

// As many warps as leave each the registers that it needs.
template <class Scores, int Steps>
constexpr int kSearchWarps = Scores::kRegisters + 16 * Steps <= 64   ? 16
                             : Scores::kRegisters + 16 * Steps <= 88 ? 12
                                                                     : 8;

// The groups are the places of `Steps` steps.
template <int Steps, class Scores>
__device__ __forceinline__ void find_bars(Scores& source, int steps, int k, float (&bars)[2]) {
  bars[0] = bars[1] = -FLT_MAX;
  if (k > Steps * kStep) return;
  float maxima[2][Steps * kLanePoints];
  PCSSL_EACH(row, 2) PCSSL_EACH(i, Steps * kLanePoints) maxima[row][i] = -INFINITY;
  for (int first = 0; first < steps; first += Steps) {
    PCSSL_EACH(step, Steps) {
      if (first + step >= steps) break;
      StepScores scores;
      source.score(first + step, scores);
      PCSSL_EACH(row, 2) PCSSL_EACH(i, kLanePoints) {
        float& most = maxima[row][step * kLanePoints + i];
        most = fmaxf(most, scores[row][i]);
      }
    }
  }
  PCSSL_EACH(row, 2) bars[row] = reached_by(k, maxima[row]);
}

__device__ __forceinline__ void list_step(const StepScores& scores, int step, int room,
                                          Shortlist (&lists)[2]) {
  // Both rows' counts travel in one number.
  float reaching[2] = {};
  PCSSL_EACH(row, 2) PCSSL_EACH(i, kLanePoints) {
    reaching[row] += scores[row][i] >= lists[row].bar ? 1.0f : 0.0f;
  }
  const auto own = static_cast<int>(reaching[0] + 65536 * reaching[1]);
  if (!__ballot_sync(kAllLanes, own)) return;
  const int other = __shfl_xor_sync(kAllLanes, own, 1);
  const int other_pair = __shfl_xor_sync(kAllLanes, own + other, 2);
  const int before = (quad_lane() & 1 ? other : 0) + (quad_lane() & 2 ? other_pair : 0);
  const int total = own + other + other_pair;
  const int befores[2] = {before & 0xFFFF, before >> 16}, totals[2] = {total & 0xFFFF, total >> 16};
  const int longest = larger(lists[0].count + totals[0], lists[1].count + totals[1]);
  if (__ballot_sync(kAllLanes, longest > room)) PCSSL_EACH(row, 2) lists[row].prune();
  PCSSL_EACH(row, 2) {
    lists[row].add(scores[row], step * kStep + quad_lane() * kLanePoints, befores[row],
                   totals[row]);
  }
}

// The warps share nothing but the cache. Only the first `warps` of them work.
template <class Scores, int Steps>
__global__ void __launch_bounds__(kSearchWarps<Scores, Steps>* kWarp, 1)
    search_kernel(const Knn p, const typename Scores::Packed packed, int warps, int room) {
  const auto per_cloud = static_cast<unsigned>(ceil_div(p.points, warps * kWarpQueries));
  const Index cloud = blockIdx.x / per_cloud;
  const int first_query = (blockIdx.x % per_cloud * warps + warp_number()) * kWarpQueries;
  if (warp_number() >= warps || first_query >= p.points) return;
  const int query = first_query + quad_number();
  const int steps = static_cast<int>(packed.steps), k = static_cast<int>(p.k);

  Scores source(packed, cloud, query);
  float bars[2];
  find_bars<Steps>(source, steps, k, bars);
  Candidate* const own =
      shared_memory<Candidate>() + (warp_number() * kWarpQueries + quad_number()) * room;
  Shortlist lists[2] = {{own, query, k, bars[0]},
                        {own + kQuads * room, query + kQuads, k, bars[1]}};
  for (int step = 0; step < steps; ++step) {
    StepScores scores;
    source.score(step, scores);
    list_step(scores, step, room, lists);
  }
  PCSSL_EACH(row, 2) {
    const int self = lists[row].self;
    lists[row].write(self < p.points ? p.neighbors + (cloud * p.points + self) * k : nullptr);
  }
}

template <class Scores, int Steps>
void search(const Knn& p, const Launch& launch) {
  constexpr int kWarps = kSearchWarps<Scores, Steps>;
  const Gpu gpu(launch);
  const int room = Shortlist::room_for(p.k);
  const Index warp_bytes = kWarpQueries * room * sizeof(Candidate);
  const Index per_cloud = ceil_div(p.points, kWarpQueries);
  const Index to_fill_gpu = larger<Index>(1, ceil_div(p.clouds * per_cloud, gpu.multiprocessors));
  const Index most =
      smaller<Index>(smaller<Index>(kWarps, to_fill_gpu), gpu.spare_bytes() / warp_bytes);
  const Index blocks = ceil_div(per_cloud, most), warps = ceil_div(per_cloud, blocks);
  start<kWarps * kWarp>(launch, "knn", search_kernel<Scores, Steps>,
                        Grid(p.clouds * blocks, warps * warp_bytes), p, Scores::pack(p, launch),
                        static_cast<int>(warps), room);
}

// With few groups for each neighbour, too many points would reach the bar.
template <class Scores>
void search(const Knn& p, const Launch& launch) {
  5 * p.k <= 4 * kStep ? search<Scores, 2>(p, launch) : search<Scores, 4>(p, launch);
}

template <int LimbCount>
void search_by_products(const Knn& p, const Launch& launch) {
  if (p.channels <= 2 * kQuadTerms) return search<ProductScores<2, LimbCount, false>>(p, launch);
  if (p.channels <= 4 * kQuadTerms && LimbCount == 1)
    return search<ProductScores<4, 1, false>>(p, launch);
  search<ProductScores<2, LimbCount, true>>(p, launch);
}

}  // namespace

void run(const TwoPassKnn& given, const Launch& launch) {
  const Knn& p = given.knn;
  require_gpu_neighbors(p.k);
  if (p.channels <= kMostDirectChannels) return search<DifferenceScores>(p, launch);
  given.rounded ? search_by_products<1>(p, launch) : search_by_products<2>(p, launch);
}

}  // namespace pcssl
