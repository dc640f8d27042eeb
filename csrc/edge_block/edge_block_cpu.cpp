#include "dense/scatter.h"
#include "edge_block/edge_block.h"

namespace pcssl {
namespace {

constexpr Index kTileEdges = 96;    // so that a tile's rows and their products stay in cache
constexpr Index kTilesPerSum = 64;  // summed in float32 before float64 takes over

// The rows of the edges of a few points of one cloud, padded with zeros to whole panels.
class EdgeTile {
 public:
  EdgeTile(const EdgePiece& whole, Index cloud)
      : piece(whole),
        channels(piece.edges.channels),
        k(piece.edges.k),
        stride(round_up(channels, kPanel)),
        most_points(larger<Index>(1, kTileEdges / k)),
        pq(piece.edges.pq + cloud * piece.edges.points * 2 * channels),
        neighbors(piece.edges.neighbors + cloud * piece.edges.points * k) {
    thread_local Scratch<float> scratch;
    rows = scratch.reserve(most_points * k * stride);
    std::fill_n(rows, most_points * k * stride, 0.0f);
  }

  Matrix fill(Index first, Index points) const {
    const EdgeTile tile = *this;  // so that stores cannot alias it
    for (Index i = 0; i < points; ++i) tile.fill_point(first + i, rows + i * k * stride);
    return {rows, points * k, channels, stride, 1};
  }

  const EdgePiece piece;
  const Index channels, k, stride, most_points;
  const float* const pq;
  const Index* const neighbors;
  float* rows;

 private:
  PCSSL_INLINE void fill_point(Index point, float* out) const {
    const Index* const own = neighbors + point * k;
    const Index* const later = neighbors + smaller(point + 2, piece.edges.points - 1) * k;
    for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
      const ReadLanes read{lanes};
      const auto channel = piece.activation.channel(c, read);
      const Floats q = read(pq + (2 * point + 1) * channels + c), centre = read(piece.centre + c);
      for (Index s = 0; s < k; ++s) {
        __builtin_prefetch(pq + later[s] * 2 * channels + c);
        store(out + s * stride + c,
              channel.activated(read(pq + own[s] * 2 * channels + c) + q) - centre, lanes);
      }
    });
  }
};

// out = a b for whole panels, so `out` has rows of b.count * kPanel.
template <class Format>
void multiply(const Matrix& a, const Panels& b, float* out) {
  multiply_into<Format>(left_words<Format>(a), b, {out, b.count * kPanel, b.count * kPanel, false});
}

// Clouds are cut into ranges of points only as far as the threads need.
struct Tasks {
  Index ranges, count, points;

  Tasks(const Edges& edges, const Launch& launch)
      : ranges(smaller(even_parts(launch, edges.clouds), edges.points)),
        count(edges.clouds * ranges),
        points(edges.points) {
    require_indices(launch, "neighbors", edges.neighbors, edges.clouds * points * edges.k, points);
  }
  Index cloud(Index task) const { return task / ranges; }
  Index begin(Index task) const { return points * (task % ranges) / ranges; }
  Index end(Index task) const { return points * (task % ranges + 1) / ranges; }
};

// Float32 sums in rows `stride` apart, which move to dense float64 totals now and then.
struct Sums {
  Index rows, columns, stride;
  double* totals;
  float* running;

  Sums(Index rows, Index columns, Index stride, double* totals)
      : rows(rows), columns(columns), stride(stride), totals(totals) {
    thread_local Scratch<float> scratch;
    running = scratch.reserve(rows * stride);
    std::fill_n(running, rows * stride, 0.0f);
  }
  void flush() const {
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < columns; ++c) totals[r * columns + c] += running[r * stride + c];
    }
    std::fill_n(running, rows * stride, 0.0f);
  }
};

void take_maxima(const float* y, Index k, Index stride, Index outputs, float* maxima,
                 std::int32_t* argmax) {
  for_each_vector(outputs, [&](Index d, Index lanes) PCSSL_LAMBDA {
    Floats best = load(y + d), any = best;
    Ints slot{}, current{};
    for (Index s = 1; s < k; ++s) {
      const Floats value = load(y + s * stride + d);
      current += 1;
      slot = value > best ? current : slot;
      best = larger(best, value), any += value;
    }
    store(maxima + d, any != any ? any : best, lanes);  // a NaN in any edge shows
    store(argmax + d, slot, lanes);
  });
}

template <class Format>
void forward(const EdgeMax p, const Panels w, Index cloud, Index begin, Index end,
             Scatter& scatter) {
  thread_local Scratch<float> scratch;
  const EdgeTile tile(p.piece, cloud);
  const Index outputs = p.w.columns, stride = w.count * kPanel;
  float* const y = scratch.reserve(tile.most_points * tile.k * stride);
  for (Index first = begin; first < end; first += tile.most_points) {
    const Index points = smaller(tile.most_points, end - first);
    const Matrix rows = tile.fill(first, points);
    multiply<Format>(rows, w, y);
    for (Index i = 0, at = (cloud * p.piece.count + first) * outputs; i < points;
         ++i, at += outputs) {
      take_maxima(y + i * tile.k * stride, tile.k, stride, outputs, p.maxima + at, p.argmax + at);
    }
    scatter.add<Format>(rows);
  }
}

// One point's winners: their weights go to their rows' gradients, and their rows to the weights'.
void exchange_winners(const EdgeMaxGradient p, Index at, Index stride, const float* rows,
                      float* at_rows, float* at_weight) {
  const Index channels = p.piece.edges.channels;
  for (Index d = 0; d < p.terms.outputs; ++d) {
    const Floats gradient = splat(p.terms.direct[at + d]);
    const Index row = p.terms.argmax[at + d] * stride;
    for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
      float *const own = at_rows + row + c, *const weight = at_weight + d * stride + c;
      store(own, load(own) + gradient * load(p.terms.weight + d * channels + c, lanes));
      store(weight, load(weight) + gradient * load(rows + row + c));
    });
  }
}

// Gates one point's rows of gradients, and adds them at its neighbours' P. Their sum goes to its Q.
void scatter_point(const EdgeTile tile, const float* offset, Index point, const float* at_rows,
                   float* at_p, float* at_q) {
  const Index channels = tile.channels;
  const Index* const own = tile.neighbors + point * tile.k;
  const Index* const later =
      tile.neighbors + smaller(point + 2, tile.piece.edges.points - 1) * tile.k;
  for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
    const ReadLanes read{lanes};
    const auto channel = tile.piece.activation.channel(c, read);
    const Floats q = read(tile.pq + (2 * point + 1) * channels + c), constant = read(offset + c);
    Floats total{};
    for (Index s = 0; s < tile.k; ++s) {
      __builtin_prefetch(at_p + later[s] * channels + c);
      const Floats y = read(tile.pq + own[s] * 2 * channels + c) + q;
      const Floats gated = channel.gated(load(at_rows + s * tile.stride + c) + constant, y);
      total += gated;
      store(at_p + own[s] * channels + c, read(at_p + own[s] * channels + c) + gated, lanes);
    }
    store(at_q + c, total, lanes);
  });
}

template <class Format>
void backward(const EdgeMaxGradient p, const Panels mixing, Index cloud, Index begin, Index end,
              float* at_p, double* totals) {
  thread_local Scratch<float> scratch;
  const EdgeTile tile(p.piece, cloud);
  const Sums at_weight(p.terms.outputs, tile.channels, tile.stride, totals);
  const Index base = cloud * p.piece.count, each = tile.k * tile.stride;
  float* const at_rows = scratch.reserve(tile.most_points * each);
  std::fill_n(at_p, p.piece.count * tile.channels, 0.0f);
  for (Index first = begin, tiles = 1; first < end; first += tile.most_points, ++tiles) {
    const Index points = smaller(tile.most_points, end - first);
    multiply<Format>(tile.fill(first, points), mixing, at_rows);
    for (Index i = 0, point = first; i < points; ++i, ++point) {
      exchange_winners(p, (base + point) * p.terms.outputs, tile.stride, tile.rows + i * each,
                       at_rows + i * each, at_weight.running);
      scatter_point(tile, p.terms.offset, point, at_rows + i * each, at_p,
                    p.out + (2 * (base + point) + 1) * tile.channels);
    }
    if (tiles % kTilesPerSum == 0 || first + points == end) at_weight.flush();
  }
}

}  // namespace

void run(const EdgeMax& p, const Launch& launch) {
  const Tasks tasks(p.piece.edges, launch);
  with_format(p.bfloat16, [&](auto format) {
    const Panels w = pack_for_all_threads<decltype(format)>(p.w, launch);
    sum_scatters(launch, tasks.count, p.w.rows, p.scatter, [&](Index task, Scatter& scatter) {
      forward<decltype(format)>(p, w, tasks.cloud(task), tasks.begin(task), tasks.end(task),
                                scatter);
    });
  });
}

void run(const EdgeMaxGradient& p, const Launch& launch) {
  const Edges& edges = p.piece.edges;
  const Tasks tasks(edges, launch);
  const Index channels = edges.channels, size = p.terms.outputs * channels,
              plane = edges.points * channels;
  require_indices(launch, "argmax", p.terms.argmax, edges.clouds * edges.points * p.terms.outputs,
                  edges.k);
  // Each task gathers the gradients at P by itself, so that their sums have one order.
  thread_local Scratch<float> shared_scratch;
  float* const shared = shared_scratch.reserve(tasks.ranges > 1 ? tasks.count * plane : 0);
  const auto write_at_p = [&](Index cloud, const float* at_p) {
    for (Index j = 0; j < edges.points; ++j) {
      for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
        Floats total{};
        for (Index range = 0; range < tasks.ranges; ++range)
          total += load(at_p + range * plane + j * channels + c, lanes);
        store(p.out + 2 * (cloud * plane + j * channels) + c, total, lanes);
      });
    }
  };
  with_format(p.terms.bfloat16, [&](auto format) {
    const Panels mixing = pack_for_all_threads<decltype(format)>(
        {p.terms.mixing, channels, channels, channels, 1}, launch);
    sum_parts(tasks.count, size, p.weight_gradient, [&](double* partial) {
      parallel_for(launch, tasks.count, [&](Index task) {
        thread_local Scratch<float> scratch;
        float* const at_p = tasks.ranges > 1 ? shared + task * plane : scratch.reserve(plane);
        backward<decltype(format)>(p, mixing, tasks.cloud(task), tasks.begin(task), tasks.end(task),
                                   at_p, partial + task * size);
        if (tasks.ranges == 1) write_at_p(task, at_p);
      });
    });
  });
  if (tasks.ranges == 1) return;
  parallel_for(launch, edges.clouds,
               [&](Index cloud) { write_at_p(cloud, shared + cloud * tasks.ranges * plane); });
}

}  // namespace pcssl
