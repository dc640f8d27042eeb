#include <algorithm>

#include "knn/knn.h"
#include "knn/selection.h"
#include "matmul/tile.h"

namespace pcssl {
namespace {

constexpr Index kQueries = 24;  // scored together, so that a panel of points is reused in cache
constexpr Index kChunk = 4096;  // points scored before selecting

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
      float* corner = to + column;
      multiply_panel<Float32>(
          a, panels_[(first + column) / kPanel], [=](Index row, const auto& tile) PCSSL_LAMBDA {
            for_each_sum(tile, [&](int r, int v, Floats sum) PCSSL_LAMBDA {
              store(corner + (row + r) * stride + v * kLanes, sum + load(offsets + v * kLanes));
            });
          });
    }
  }

  // A few channels are scored one query at a time, which keeps the row in the nearest cache.
  Index queries_at_once() const { return rows_.columns > kMostDirectChannels ? kQueries : 1; }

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

void search(const Knn& p, Index cloud, Index begin, Index end) {
  thread_local Scratch<float> score_scratch, list_scores;
  thread_local Scratch<std::int32_t> list_indices;
  const PackedCloud packed(p.x + cloud * p.points * p.channels, p.points, p.channels);
  const Index padded = round_up(p.points, kGroups), chunk = smaller(padded, kChunk);
  const Index stride = chunk + 16, wanted = p.k - 1, at_once = packed.queries_at_once();
  float* const scores = score_scratch.reserve(at_once * stride);
  float* const best_scores = list_scores.reserve(kQueries * wanted);
  std::int32_t* const best_indices = list_indices.reserve(kQueries * wanted);
  const Selector selector(wanted, chunk);

  for (Index query = begin; query < end; query += kQueries) {
    const Index queries = smaller(kQueries, end - query);
    Shortlist lists[kQueries];
    for (Index q = 0; q < queries; ++q) {
      lists[q] = {best_scores + q * wanted, best_indices + q * wanted, 0};
    }
    for (Index first = 0; first < padded && wanted > 0; first += chunk) {
      const Index length = smaller(chunk, padded - first);
      for (Index q = 0; q < queries; ++q) {
        if (q % at_once == 0) {
          packed.score(query + q, smaller(at_once, queries - q), first, length, scores, stride);
        }
        float* row = scores + q % at_once * stride;
        const Index self = query + q - first;
        if (self >= 0 && self < length) row[self] = kNaN;
        selector.merge(lists[q], row, length, first);
      }
    }
    for (Index q = 0; q < queries; ++q) {
      Index* const row = p.neighbors + (cloud * p.points + query + q) * p.k;
      std::copy_n(lists[q].indices, lists[q].size, row + 1);
      complete_row(row, query + q, lists[q].size + 1, p.k);
    }
  }
}

}  // namespace

void run(const Knn& p, const Launch& launch) {
  // Each part packs its cloud anew, so clouds are split only as far as the threads need.
  const Index threads = launch.threads;
  const Index wanted = p.clouds >= 4 * threads ? 1 : threads / std::gcd(p.clouds, threads);
  const Index parts = smaller(wanted, ceil_div(p.points, 2 * kQueries));
  parallel_for(launch, p.clouds * parts, [&](Index task) {
    const Index part = task % parts;
    search(p, task / parts, p.points * part / parts, p.points * (part + 1) / parts);
  });
}

}  // namespace pcssl
