// A task is one cloud and a strip of its channels. It copies that strip of P to a compact array,
// which stays in cache while it is gathered from, and it alone writes that strip's gradients.
#include "edge_conv/edge_conv.h"
#include "norm/norm_cpu.h"

namespace pcssl {
namespace {

constexpr int kWideStrip = kLanes == 16 ? 4 : 2;  // vectors; what the registers hold
constexpr Index kMostTableFloats = 1 << 16;
constexpr Index kPointsPerSum = 16;
constexpr Index kPointsAhead = 8;  // a strip's rows are too far apart for the hardware prefetcher

constexpr Index kEdgesAhead = 12;

// The neighbours a few edges after those of a point, as far as its cloud goes.
PCSSL_INLINE const Index* later_neighbors(const Index* own, Index points_after, Index k) {
  return own + smaller(kEdgesAhead, points_after * k);
}

template <int Vectors>
PCSSL_INLINE void prefetch_entry(const Floats* entry) {
  PCSSL_UNROLL
  for (int v = 0; v < Vectors; v += 16 / kLanes) __builtin_prefetch(entry + v);
}

template <int Vectors>
struct Strip {
  static constexpr int kVectors = Vectors;
  Index cloud, first_channel, channels;

  // Calls body(vector, channel, read). Vectors past the last channel read zeros and store nothing.
  template <class Body>
  PCSSL_INLINE void each(Body body) const {
    PCSSL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Index c = smaller(first_channel + v * kLanes, channels);
      body(v, c, ReadLanes{smaller(kLanes, channels - c)});
    }
  }
  template <class T>
  PCSSL_INLINE void prefetch(const T* row) const {
    for (Index c = 0; c < Vectors * kLanes; c += 64 / sizeof(T)) {
      __builtin_prefetch(row + first_channel + c);
    }
  }
};

template <class Body>
void for_each_strip(const Edges& edges, const Launch& launch, Body body) {
  require_indices(launch, "neighbors", edges.neighbors, edges.clouds * edges.points * edges.k,
                  edges.points);
  const auto spread = [&](auto empty) {
    const Index width = empty.kVectors * kLanes, strips = ceil_div(edges.channels, width);
    parallel_for(launch, edges.clouds * strips, [&](Index task) {
      body(decltype(empty){task / strips, task % strips * width, edges.channels});
    });
  };
  const Index wide = edges.clouds * ceil_div(edges.channels, kWideStrip * kLanes);
  if (wide < launch.threads) return spread(Strip<1>{});
  // Narrower strips keep a large cloud's table in cache.
  edges.points * kWideStrip * kLanes > kMostTableFloats ? spread(Strip<2>{})
                                                        : spread(Strip<kWideStrip>{});
}

Floats* strip_scratch(Index vectors) {
  thread_local Scratch<Floats> scratch;
  return scratch.reserve(vectors);
}

// The strip of P, times `sign`, so that the largest value has the largest activation.
template <int V>
PCSSL_INLINE const Floats* directed_sources(const Edges& edges, const Strip<V> strip,
                                            const float* scale, Floats (&sign)[V]) {
  const Index points = edges.points, channels = edges.channels;
  const float* const pq = edges.pq + strip.cloud * points * 2 * channels;
  Floats* const sources = strip_scratch(points * V);
  strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA { sign[v] = direction(read(scale + c)); });
  for (Index j = 0; j < points; ++j) {
    strip.prefetch(pq + smaller(j + 4 * kPointsAhead, points - 1) * 2 * channels);
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      sources[j * V + v] = sign[v] * read(pq + j * 2 * channels + c);
    });
  }
  return sources;
}

template <int V>
void activate_strip(const EdgeActivate p, const Strip<V> strip) {
  const Index points = p.edges.points, channels = p.edges.channels, k = p.edges.k;
  Floats sign[V];
  const Floats* const sources =
      directed_sources(p.edges, strip, p.activation.affine + channels, sign);
  Channel<Floats> channel[V];
  strip.each([&](int v, Index c, auto read)
                 PCSSL_LAMBDA { channel[v] = p.activation.channel(c, read); });
  for (Index row = strip.cloud * points, end = row + points; row < end; ++row) {
    const Index* const neighbors = p.edges.neighbors + row * k;
    const Index ahead = smaller(row + kPointsAhead, end - 1);
    strip.prefetch(p.edges.pq + (2 * ahead + 1) * channels);
    strip.prefetch(p.out + ahead * channels);
    Floats best[V];
    std::copy_n(sources + neighbors[0] * V, V, best);
    for (Index s = 1; s < k; ++s) {
      PCSSL_UNROLL
      for (int v = 0; v < V; ++v) best[v] = larger(best[v], sources[neighbors[s] * V + v]);
    }
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      const Floats y = sign[v] * best[v] + read(p.edges.pq + (2 * row + 1) * channels + c);
      store(p.out + row * channels + c, channel[v].activated(y), read.lanes);
    });
  }
}

template <bool Winners, int V>
void reduce_strip(const EdgeReduce p, const Strip<V> strip, double* sums) {
  const Index points = p.edges.points, channels = p.edges.channels, k = p.edges.k;
  const Index base = strip.cloud * points;
  const float* const pq = p.edges.pq + base * 2 * channels;
  Floats sign[V];
  const Floats* const sources = directed_sources(p.edges, strip, p.gamma, sign);

  for (Index first = 0; first < points; first += kPointsPerSum) {
    const Index last = smaller(points, first + kPointsPerSum);
    Floats pivot[V], sum[V] = {}, squares[V] = {};
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      pivot[v] = sources[first * V + v] + sign[v] * read(pq + (2 * first + 1) * channels + c);
    });
    for (Index i = first; i < last; ++i) {
      const Index* const neighbors = p.edges.neighbors + (base + i) * k;
      const Index ahead = smaller(i + kPointsAhead, points - 1);
      strip.prefetch(pq + (2 * ahead + 1) * channels);
      if (Winners) strip.prefetch(p.winners + (base + ahead) * channels);
      if (Winners) strip.prefetch(p.slots + (base + ahead) * channels);
      const Index* const later = later_neighbors(neighbors, points - 1 - i, k);
      Floats own[V], shifted[V], best[V];
      Ints slot[V] = {}, current{};
      strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
        own[v] = sign[v] * read(pq + (2 * i + 1) * channels + c);
        shifted[v] = own[v] - pivot[v];
        best[v] = sources[neighbors[0] * V + v];
      });
      for (Index s = 0; s < k; ++s, current += 1) {
        const Floats* const source = sources + neighbors[s] * V;
        prefetch_entry<V>(sources + later[s] * V);
        PCSSL_UNROLL
        for (int v = 0; v < V; ++v) {
          const Floats y = source[v] + shifted[v];
          sum[v] += y;
          squares[v] += y * y;
          slot[v] = source[v] > best[v] ? current : slot[v];
          best[v] = larger(best[v], source[v]);
        }
      }
      if (!Winners) continue;
      strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
        store(p.winners + (base + i) * channels + c, sign[v] * (best[v] + own[v]), read.lanes);
        store(p.slots + (base + i) * channels + c, narrow(slot[v]), read.lanes);
      });
    }
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      add_unshifted_lanes(sums + c, sums + channels + c, sign[v] * sum[v], squares[v],
                          sign[v] * pivot[v], (last - first) * k, read.lanes);
    });
  }
}

// An edge's gradient is the winner's, less correction.at(P_j + Q_i - mean). It goes to P_j and Q_i.
template <int V>
void differentiate_strip(const EdgeGradient p, const Strip<V> strip) {
  const Index points = p.edges.points, channels = p.edges.channels, k = p.edges.k;
  const Index base = strip.cloud * points;
  const float* const pq = p.edges.pq + base * 2 * channels;
  float* const out = p.out + base * 2 * channels;
  // Per point: its share of the correction, then the gradient that it has received.
  Floats* const table = strip_scratch(points * 2 * V);
  Channel<Floats> channel[V];
  Correction<Floats> correction[V];
  Floats pivot[V];
  strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
    channel[v] = p.activation.channel(c, read);
    correction[v] = p.activation.correction(p.corrections, c, read);
    pivot[v] = read(pq + c);
  });
  for (Index j = 0; j < points; ++j) {
    strip.prefetch(pq + smaller(j + 4 * kPointsAhead, points - 1) * 2 * channels);
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      table[2 * j * V + v] =
          correction[v].per_deviation * (read(pq + j * 2 * channels + c) - pivot[v]);
      table[(2 * j + 1) * V + v] = Floats{};
    });
  }

  for (Index i = 0; i < points; ++i) {
    const Index* const neighbors = p.edges.neighbors + (base + i) * k;
    const Index ahead = smaller(i + kPointsAhead, points - 1);
    strip.prefetch(pq + (2 * ahead + 1) * channels);
    strip.prefetch(out + (2 * ahead + 1) * channels);
    strip.prefetch(p.winners + (base + ahead) * channels);
    strip.prefetch(p.gradient + (base + ahead) * channels);
    strip.prefetch(p.slots + (base + ahead) * channels);
    const Index* const later = later_neighbors(neighbors, points - 1 - i, k);
    Floats if_lost[V], if_won[V], total[V] = {};
    Ints slot[V], current{};
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      const Index at = (base + i) * channels + c;
      const Floats q = read(pq + (2 * i + 1) * channels + c);
      if_lost[v] = -correction[v].at(q + pivot[v] - channel[v].mean);
      if_won[v] = if_lost[v] +
                  channel[v].scale * channel[v].gated(read(p.gradient + at), read(p.winners + at));
      slot[v] = widen(load<Bytes>(p.slots + at, read.lanes));
    });
    for (Index s = 0; s < k; ++s, current += 1) {
      Floats* const entry = table + neighbors[s] * 2 * V;
      prefetch_entry<2 * V>(table + later[s] * 2 * V);
      PCSSL_UNROLL
      for (int v = 0; v < V; ++v) {
        const Floats edge = (slot[v] == current ? if_won[v] : if_lost[v]) - entry[v];
        total[v] += edge;
        entry[V + v] += edge;
      }
    }
    strip.each([&](int v, Index c, auto read)
                   PCSSL_LAMBDA { store(out + (2 * i + 1) * channels + c, total[v], read.lanes); });
  }
  for (Index j = 0; j < points; ++j) {
    strip.each([&](int v, Index c, auto read) PCSSL_LAMBDA {
      store(out + j * 2 * channels + c, table[(2 * j + 1) * V + v], read.lanes);
    });
  }
}

}  // namespace

void run(const EdgeReduce& p, const Launch& launch) {
  const Index size = 2 * p.edges.channels;
  sum_parts(p.edges.clouds, size, p.sums, [&](double* partial) {
    for_each_strip(p.edges, launch, [&](auto strip) {
      double* const sums = partial + strip.cloud * size;
      p.winners ? reduce_strip<true>(p, strip, sums) : reduce_strip<false>(p, strip, sums);
    });
  });
}

void run(const EdgeActivate& p, const Launch& launch) {
  for_each_strip(p.edges, launch, [&](auto strip) { activate_strip(p, strip); });
}

void run(const EdgeGradient& p, const Launch& launch) {
  for_each_strip(p.edges, launch, [&](auto strip) { differentiate_strip(p, strip); });
}

}  // namespace pcssl
