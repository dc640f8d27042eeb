#include "dense/scatter.h"
#include "edge_block/edge_block.h"

namespace pcssl {
namespace {

constexpr Index kTileEdges = 120;   // so that a tile's rows and their products stay in cache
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
  }

  Matrix fill(Index first, Index points) const {
    const EdgeTile tile = *this;  // so that stores cannot alias it
    for (Index i = 0; i < points; ++i) tile.fill_point(first + i, rows + i * k * stride);
    return {rows, points * k, channels, stride, 1};
  }

  // What the tile from `first` on will gather, if its task goes on to `end`.
  void expect(Lookahead& ahead, Index first, Index end) const {
    const Index points = smaller(most_points, end - first);
    if (points > 0) ahead.add(pq, points * k, channels, 2 * channels, neighbors + first * k);
  }

  const EdgePiece piece;
  const Index channels, k, stride, most_points;
  const float* const pq;
  const Index* const neighbors;
  float* rows;

 private:
  PCSSL_INLINE void fill_point(Index point, float* out) const {
    for (Index first = 0; first < channels; first += kPanel) {
      Channel<Floats> channel[kPanelVectors];
      Floats centre[kPanelVectors];
      for_each_in_panel(first, channels, [&](int v, Index c, Index lanes) PCSSL_LAMBDA {
        channel[v] = piece.activation.channel(c, ReadLanes{lanes});
        channel[v].mean -= load(pq + (2 * point + 1) * channels + c, lanes);
        centre[v] = load(piece.centre + c, lanes);
      });
      for (Index s = 0; s < k; ++s) {
        const float* const source = pq + neighbors[point * k + s] * 2 * channels;
        for_each_in_panel(first, channels, [&](int v, Index c, Index lanes) PCSSL_LAMBDA {
          store(out + s * stride + first + v * kLanes,
                channel[v].activated(load(source + c, lanes)) - centre[v]);
        });
      }
    }
  }
};

// out = a b for whole panels, so `out` has rows of b.count * kPanel.
template <class Format>
void multiply(const Matrix& a, const Panels& b, float* out, Lookahead& ahead) {
  const Index stride = b.count * kPanel;
  multiply_into<Format>(left_words<Format>(a), b, {out, stride, stride, false, &ahead});
}

// A thread takes a whole cloud. Those left over from the last round are cut into ranges of points.
struct Tasks {
  Index points, whole, ranges, count;

  Tasks(const Edges& edges, const Launch& launch) : points(edges.points) {
    const Index left = edges.clouds % launch.threads;
    ranges = left ? smaller(launch.threads / left, points) : 1;
    whole = ranges > 1 ? edges.clouds - left : edges.clouds;
    count = whole + (edges.clouds - whole) * ranges;
    require_indices(launch, "neighbors", edges.neighbors, edges.clouds * points * edges.k, points);
  }
  Index cloud(Index task) const { return task < whole ? task : whole + (task - whole) / ranges; }
  Index begin(Index task) const {
    return task < whole ? 0 : points * ((task - whole) % ranges) / ranges;
  }
  Index end(Index task) const {
    return task < whole ? points : points * ((task - whole) % ranges + 1) / ranges;
  }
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
  for (Index first = 0; first < outputs; first += kPanel) {
    Floats best[kPanelVectors], any[kPanelVectors] = {};
    Ints slot[kPanelVectors] = {}, current{};
    std::fill_n(best, kPanelVectors, splat(-kInfinity));
    for (Index s = 0; s < k; ++s, current += 1) {
      for_each_in_panel(first, first + kPanel, [&](int v, Index d, Index) PCSSL_LAMBDA {
        const Floats value = load(y + s * stride + d);
        slot[v] = value > best[v] ? current : slot[v];
        best[v] = larger(best[v], value), any[v] += value;
      });
    }
    for_each_in_panel(first, outputs, [&](int v, Index d, Index lanes) PCSSL_LAMBDA {
      store(maxima + d, any[v] != any[v] ? any[v] : best[v], lanes);  // a NaN in any edge shows
      store(argmax + d, slot[v], lanes);
    });
  }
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
    Lookahead ahead(tile_count(rows.rows, outputs));
    tile.expect(ahead, first + points, end);
    multiply<Format>(rows, w, y, ahead);
    for (Index i = 0, at = (cloud * p.piece.count + first) * outputs; i < points;
         ++i, at += outputs) {
      take_maxima(y + i * tile.k * stride, tile.k, stride, outputs, p.maxima + at, p.argmax + at);
    }
    scatter.add<Format>(rows);
  }
}

// A tile's winners: their weights go to their rows' gradients, and their rows to the weights'.
void exchange_winners(const RowGradient terms, const Panels weight, const EdgeTile tile,
                      Index group, Index points, float* at_rows, float* at_weight) {
  for (Index panel = 0; panel < weight.count; ++panel) {
    const auto each = [&](auto body) PCSSL_LAMBDA {
      for_each_in_panel(panel * kPanel, (panel + 1) * kPanel, body);
    };
    for (Index d = 0; d < terms.outputs; ++d) {
      Floats own[kPanelVectors], total[kPanelVectors];
      each([&](int v, Index c, Index) PCSSL_LAMBDA {
        own[v] = load(weight[panel] + d * kPanel + v * kLanes);
        total[v] = load(at_weight + d * tile.stride + c);
      });
      for (Index i = 0, at = group * terms.outputs + d; i < points; ++i, at += terms.outputs) {
        const Floats direct = splat(terms.direct[at]);
        const Index row = (i * tile.k + terms.argmax[at]) * tile.stride;
        each([&](int v, Index c, Index) PCSSL_LAMBDA {
          store(at_rows + row + c, load(at_rows + row + c) + direct * own[v]);
          total[v] += direct * load(tile.rows + row + c);
        });
      }
      each([&](int v, Index c, Index)
               PCSSL_LAMBDA { store(at_weight + d * tile.stride + c, total[v]); });
    }
  }
}

// Gates one point's rows of gradients, and adds them at its neighbours' P. Their sum goes to its Q.
void scatter_point(const EdgeTile tile, const float* offset, Index point, const float* rows,
                   const float* at_rows, float* at_p, float* at_q) {
  const Index channels = tile.channels;
  for (Index first = 0; first < channels; first += kPanel) {
    Floats constant[kPanelVectors], kink[kPanelVectors], total[kPanelVectors] = {};
    for_each_in_panel(first, channels, [&](int v, Index c, Index lanes) PCSSL_LAMBDA {
      constant[v] = load(offset + c, lanes), kink[v] = -load(tile.piece.centre + c, lanes);
    });
    for (Index s = 0; s < tile.k; ++s) {
      float* const target = at_p + tile.neighbors[point * tile.k + s] * channels;
      for_each_in_panel(first, channels, [&](int v, Index c, Index lanes) PCSSL_LAMBDA {
        const Index at = s * tile.stride + first + v * kLanes;
        const Floats gradient = load(at_rows + at) + constant[v];
        const Floats gated =
            load(rows + at) > kink[v] ? gradient : gradient * tile.piece.activation.slope;
        total[v] += gated;
        store(target + c, load(target + c, lanes) + gated, lanes);
      });
    }
    for_each_in_panel(first, channels, [&](int v, Index c, Index lanes) PCSSL_LAMBDA {
      store(at_q + c, total[v], lanes);
    });
  }
}

template <class Format>
void backward(const EdgeMaxGradient p, const Panels mixing, const Panels weight, Index cloud,
              Index begin, Index end, float* at_p, double* totals) {
  thread_local Scratch<float> scratch;
  const EdgeTile tile(p.piece, cloud);
  const Sums at_weight(p.terms.outputs, tile.channels, tile.stride, totals);
  const Index base = cloud * p.piece.count, each = tile.k * tile.stride;
  float* const at_rows = scratch.reserve(tile.most_points * each);
  std::fill_n(at_p, p.piece.count * tile.channels, 0.0f);
  for (Index first = begin, tiles = 1; first < end; first += tile.most_points, ++tiles) {
    const Index points = smaller(tile.most_points, end - first);
    Lookahead ahead(tile_count(points * tile.k, tile.channels));
    tile.expect(ahead, first + points, end);
    multiply<Format>(tile.fill(first, points), mixing, at_rows, ahead);
    exchange_winners(p.terms, weight, tile, base + first, points, at_rows, at_weight.running);
    for (Index i = 0, point = first; i < points; ++i, ++point) {
      scatter_point(tile, p.terms.offset, point, tile.rows + i * each, at_rows + i * each, at_p,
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
  float* const shared = shared_scratch.reserve((tasks.count - tasks.whole) * plane);
  thread_local Scratch<float> weight_scratch;
  const Panels weight =
      Panels::of<Float32>({p.terms.weight, p.terms.outputs, channels, channels, 1}, weight_scratch);
  const auto write_at_p = [&](Index cloud, const float* at_p, Index ranges) {
    for (Index j = 0; j < edges.points; ++j) {
      for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
        Floats total{};
        for (Index range = 0; range < ranges; ++range)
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
        float* const at_p =
            task < tasks.whole ? scratch.reserve(plane) : shared + (task - tasks.whole) * plane;
        backward<decltype(format)>(p, mixing, weight, tasks.cloud(task), tasks.begin(task),
                                   tasks.end(task), at_p, partial + task * size);
        if (task < tasks.whole) write_at_p(task, at_p, 1);
      });
    });
  });
  parallel_for(launch, edges.clouds - tasks.whole, [&](Index cut) {
    write_at_p(tasks.whole + cut, shared + cut * tasks.ranges * plane, tasks.ranges);
  });
}

}  // namespace pcssl
