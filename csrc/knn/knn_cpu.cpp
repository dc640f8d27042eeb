#include <algorithm>

#include "knn/knn.h"
#include "knn/selection.h"
#include "matmul/tile.h"

namespace pcssl {
namespace {

constexpr Index kBlock = 256;   // points whose scores against another block's stay in cache
constexpr Index kChunk = 4096;  // points scored before selecting, where nothing is reused
// From here on a score costs more than passing it on to the other point of its pair.
constexpr Index kFewestMirroredChannels = 48;

// One cloud laid out for scoring: panels of its points, and what to add to each one's score.
class PackedCloud {
 public:
  PackedCloud(const float* x, Index points, Index channels)
      : rows_{x, points, channels, channels, 1} {
    thread_local Scratch<float> panel_scratch, offset_scratch;
    const Index padded = round_up(points, kGroups);
    if (channels > kMostDirectChannels) centre();
    panels_ = {panel_scratch.reserve(padded * channels), channels, ceil_div(points, kPanel)};
    offsets_ = offset_scratch.reserve(padded);
    for (Index panel = 0; panel < panels_.count; ++panel) {
      panels_.fill<Float32>(rows_.transposed(), panel);
      for (Index lane = 0; lane < kPanel; lane += kLanes) {
        Floats squares{};
        for (Index c = 0; c < channels && channels > kMostDirectChannels; ++c) {
          const Floats value = load(panels_[panel] + c * kPanel + lane);
          squares += value * value;
        }
        store(offsets_ + panel * kPanel + lane, -0.5f * squares);
      }
    }
    std::fill(panels_[panels_.count], panels_[padded / kPanel], 0.0f);
    std::fill(offsets_ + points, offsets_ + padded, kNaN);
  }

  // Scores of some queries against points [first, first + length), higher for nearer.
  void score(Index query, Index queries, Index first, Index length, float* to, Index stride) const {
    const Matrix a = rows_.block(query, 0, queries, rows_.columns);
    switch (rows_.columns) {
      case 1:
        return score_by_differences<1>(a, first, length, to, stride);
      case 2:
        return score_by_differences<2>(a, first, length, to, stride);
      case 3:
        return score_by_differences<3>(a, first, length, to, stride);
      case kMostDirectChannels:
        return score_by_differences<4>(a, first, length, to, stride);
    }
    for (Index column = 0; column < length; column += kPanel) {
      const float* offsets = offsets_ + first + column;
      const float* own = offsets_ + query;
      float* corner = to + column;
      multiply_panel<Float32>(a, panels_[(first + column) / kPanel],
                              [=](Index row, const auto& tile) PCSSL_LAMBDA {
                                for_each_sum(tile, [&](int r, int v, Floats sum) PCSSL_LAMBDA {
                                  // The same bits for (i, j) as for (j, i).
                                  store(corner + (row + r) * stride + v * kLanes,
                                        sum + (own[row + r] + load(offsets + v * kLanes)));
                                });
                              });
    }
  }

 private:
  void centre() {
    thread_local Scratch<float> scratch;
    const Index points = rows_.rows, channels = rows_.columns;
    const float* const x = rows_.data;
    float* const centred = scratch.reserve((points + 1) * channels);
    float* const mean = centred + points * channels;
    std::fill_n(mean, channels, 0.0f);
    for (Index point = 0; point < points; ++point) {
      for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
        store(mean + c,
              load(mean + c, lanes) + finite_or_zero(load(x + point * channels + c, lanes)), lanes);
      });
    }
    for (Index c = 0; c < channels; ++c) mean[c] /= static_cast<float>(points);
    for (Index point = 0; point < points; ++point) {
      for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
        const Index at = point * channels + c;
        store(centred + at, load(x + at, lanes) - load(mean + c, lanes), lanes);
      });
    }
    rows_.data = centred;
  }

  template <int Channels>
  void score_by_differences(const Matrix& a, Index first, Index length, float* to,
                            Index stride) const {
    for (Index row = 0; row < a.rows; ++row, to += stride) {
      Floats query[Channels];
      for (int c = 0; c < Channels; ++c) query[c] = splat(*a.at(row, c));
      const float* panel = panels_[first / kPanel];
      const float* const offsets = offsets_ + first;
      for (Index column = 0; column < length; column += kPanel, panel += Channels * kPanel) {
        PCSSL_UNROLL
        for (Index lane = 0; lane < kPanel; lane += kLanes) {
          Floats score = load(offsets + column + lane);
          PCSSL_UNROLL
          for (int c = 0; c < Channels; ++c) {
            const Floats difference = load(panel + c * kPanel + lane) - query[c];
            score -= difference * difference;
          }
          store(to + column + lane, score);
        }
      }
    }
  }

  Matrix rows_;
  Panels panels_;
  float* offsets_;
};

// The search for the points [begin, end) of one cloud.
class Search {
 public:
  Search(const Knn& p, Index cloud, Index begin, Index end)
      : cloud_(p.x + cloud * p.points * p.channels, p.points, p.channels),
        selector_(p.k - 1, smaller(round_up(p.points, kGroups), kChunk)),
        padded_(round_up(p.points, kGroups)),
        begin_(begin),
        end_(end) {
    thread_local Scratch<Shortlist> list_scratch;
    thread_local Scratch<float> score_scratch;
    thread_local Scratch<std::int32_t> index_scratch;
    const Index count = end - begin, room = Shortlist::capacity(p.k - 1);
    float* const scores = score_scratch.reserve(count * room);
    std::int32_t* const indices = index_scratch.reserve(count * room);
    lists_ = list_scratch.reserve(count);
    for (Index i = 0; i < count; ++i) lists_[i] = {scores + i * room, indices + i * room, 0};
  }

  const Shortlist& list(Index point) const { return lists_[point - begin_]; }

  // Scores `queries` at a time against the points [from, to).
  void sweep(Index from, Index to, Index queries) const {
    for (Index first = from; first < to; first += kChunk) {
      for (Index query = begin_; query < end_; query += queries) {
        select(query, smaller(queries, end_ - query), first, smaller(kChunk, to - first));
      }
    }
  }

  // Scores are symmetric, so each pair of this search's own blocks is multiplied once. Every point
  // still meets the others in order of index. `begin` must be a multiple of kBlock.
  void sweep_with_mirror(Index queries) const {
    const Index own_end = round_up(end_, kGroups);
    sweep(0, begin_, queries);
    for (Index query = begin_; query < end_; query += kBlock) {
      for (Index first = query; first < end_; first += kBlock) {
        const Index length = smaller(kBlock, own_end - first);
        const float* scores = select(query, smaller(kBlock, end_ - query), first, length);
        if (first > query) select_mirrored(scores, length + kRowGap, query, first);
      }
    }
    sweep(own_end, padded_, queries);
  }

 private:
  static constexpr Index kRowGap = 16;  // so that rows do not compete for a cache set

  const float* select(Index query, Index queries, Index first, Index length) const {
    thread_local Scratch<float> scratch;
    float* const scores = scratch.reserve(queries * (length + kRowGap));
    cloud_.score(query, queries, first, length, scores, length + kRowGap);
    for (Index point = query; point < query + queries; ++point) {
      float* const row = scores + (point - query) * (length + kRowGap);
      if (point >= first && point < first + length) row[point - first] = kNaN;
      selector_.merge(lists_[point - begin_], row, length, first);
    }
    return scores;
  }

  // Hands the columns of a whole block of queries to the points from `first` on.
  void select_mirrored(const float* scores, Index stride, Index query, Index first) const {
    alignas(64) float columns[kLanes][kBlock + kRowGap];
    const Index count = smaller(kBlock, end_ - first);
    for (Index column = 0; column < count; column += kLanes) {
      const Matrix strip{scores + column, kLanes, kBlock, 1, stride};
      pack<Float32>(strip, kBlock, kBlock + kRowGap, columns[0]);
      for (Index i = 0; i < smaller(kLanes, count - column); ++i) {
        selector_.merge(lists_[first + column + i - begin_], columns[i], kBlock, query);
      }
    }
  }

  const PackedCloud cloud_;
  const Selector selector_;
  const Index padded_, begin_, end_;
  Shortlist* lists_;
};

void search(const Knn& p, Index cloud, Index begin, Index end) {
  const Search found(p, cloud, begin, end);
  // Several queries share each panel of points; a row of differences is best kept in the nearest
  // cache.
  const Index queries = p.channels > kMostDirectChannels ? 4 * kTileRows : 1;
  if (p.k > 1 && p.channels >= kFewestMirroredChannels && begin % kBlock == 0 &&
      (end % kBlock == 0 || end == p.points)) {
    found.sweep_with_mirror(queries);
  } else if (p.k > 1) {
    found.sweep(0, round_up(p.points, kGroups), queries);
  }
  for (Index point = begin; point < end; ++point) {
    Index* const row = p.neighbors + (cloud * p.points + point) * p.k;
    std::copy_n(found.list(point).indices, found.list(point).size, row + 1);
    complete_row(row, point, found.list(point).size + 1, p.k);
  }
}

}  // namespace

void run(const Knn& p, const Launch& launch) {
  // Each part packs its cloud anew, so clouds are split only as far as the threads need.
  const Index wanted = even_parts(launch, p.clouds);
  const Index unit = p.points >= 2 * kBlock * wanted ? kBlock : kGroups,
              units = ceil_div(p.points, unit);
  const Index parts = smaller(wanted, units);
  parallel_for(launch, p.clouds * parts, [&](Index task) {
    const auto edge = [&](Index part) { return smaller(p.points, units * part / parts * unit); };
    search(p, task / parts, edge(task % parts), edge(task % parts + 1));
  });
}

}  // namespace pcssl
