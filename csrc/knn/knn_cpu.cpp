#include "knn/knn.h"
#include "knn/screen.h"
#include "knn/tree_search.h"

namespace pcssl {
namespace {

// Larger ids would cost a packed key more precision than the rounding does.
constexpr Index kMostPackedIds = 1 << 14;
constexpr Index kFewestPointsPerThread = 256;

struct SquaredDifferences : Float32 {
  static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
    return sum + (a - b) * (a - b);
  }
};

// For up to kLanes queries that the screen cannot vouch for: measures every point's distance.
void search_exhaustively(const DistinctPoints& cloud, const std::int32_t* queries, Index lanes) {
  thread_local Scratch<float> panel_scratch;
  thread_local Scratch<Doubles> key_scratch;
  const Matrix& x = cloud.rows();
  float* const panel = panel_scratch.reserve(x.columns * kPanel);
  Ints ids;
  for (int lane = 0; lane < kLanes; ++lane) {
    ids[lane] = queries[smaller<Index>(lane, lanes - 1)];
    for (Index c = 0; c < x.columns; ++c) panel[c * kPanel + lane] = *x.at(ids[lane], c);
  }
  Shortlists<WholeKeys> lists;
  lists.start({}, cloud.wanted(), key_scratch.reserve(lists.room(cloud.wanted())));
  for (Index first = 0; first < x.rows; first += kBlock) {
    alignas(64) std::int32_t distances[kBlock][kBlock];
    const Index count = smaller(kBlock, x.rows - first);
    const auto finish = [&](Index row, const auto& tile) PCSSL_LAMBDA {
      for_each_sum(tile,
                   [&](int r, int, Floats sum) PCSSL_LAMBDA { store(distances[row + r], sum); });
    };
    multiply_panel<SquaredDifferences, 1>(x.block(first, 0, count, x.columns), panel, finish);
    for (Index i = count; i < kBlock; ++i) store(distances[i], splat_int(kAbsent));
    const auto numbers = [=](int i) { return splat_int(first + i) + lane_numbers(); };
    lists.offer_columns(distances[0], numbers, lists.takers_of_columns(distances[0]));
  }
  cloud.write(ids, lanes, lists);
}

void search_wide(const DistinctPoints& cloud, const Team& team) {
  thread_local Scratch<std::int32_t> scratch;
  const Index size = cloud.rows().rows;
  std::int32_t* const unsure = scratch.reserve(size);
  std::atomic<Index> count{0};
  const auto note = [&](Index id) { unsure[count++] = static_cast<std::int32_t>(id); };
  const Blocks blocks(cloud.rows(), team);
  const RoundedCloud rounded(cloud.rows(), blocks, team);
  if (!rounded.usable()) {
    for (Index id = 0; id < size; ++id) note(id);
  } else if (size <= kMostPackedIds) {
    Screen(cloud, blocks, rounded, PackedKeys::for_ids(size)).search(team, note);
  } else {
    Screen(cloud, blocks, rounded, WholeKeys{}).search(team, note);
  }
  team.for_each(ceil_div(count, kLanes), 1, [&](Index i) {
    search_exhaustively(cloud, unsure + i * kLanes, smaller(kLanes, count - i * kLanes));
  });
}

void search(const Knn& p, Index number, const Team& team) {
  const DistinctPoints cloud(p, number);
  if (cloud.rows().rows == 0) return;
  if (p.channels <= 3) return search_by_tree<3>(cloud, team);
  if (p.channels <= kMostDirectChannels) return search_by_tree<kMostDirectChannels>(cloud, team);
  search_wide(cloud, team);
}

}  // namespace

void run(const Knn& p, const Launch& launch) {
  // A thread takes a whole cloud, unless all of them can do more for the last few.
  const Index left = p.clouds % launch.threads;
  const Index shared = left < p.points / kFewestPointsPerThread ? left : 0;
  parallel_for(launch, p.clouds - shared, [&](Index cloud) { search(p, cloud, Team()); });
  for (Index cloud = p.clouds - shared; cloud < p.clouds; ++cloud) search(p, cloud, Team(launch));
}

}  // namespace pcssl
