#include "common/inversion.cuh"
#include "edge_block/edge_block.h"
#include "norm/norm.cuh"

namespace pcssl {
namespace {

// Where a point's P is in pq, at a thread's channels. Its Q follows a row of channels later.
__device__ Index place_of(const Edges& edges, Index cloud, Index point, Index channel) {
  return (cloud * edges.points + point) * 2 * edges.channels + channel;
}

template <int V>
__device__ Pack<V> edge_value(const Edges& edges, Index source, const Pack<V>& q) {
  Pack<V> y = load<V>(edges.pq + source);
  PCSSL_EACH(v, V) y[v] += q[v];
  return y;
}

// A thread takes one edge.
template <int V>
__global__ void edge_rows_kernel(const EdgeRows p, std::int32_t* bad_index) {
  const Edges& edges = p.piece.edges;
  const Patch<V> patch(edges.channels);
  const Index edge = patch.part * kDown + patch.down, row = edge / edges.k,
              cloud = row / p.piece.count;
  if (!patch.active || cloud >= edges.clouds) return;
  const Channels<V> own(p.piece.activation, patch.channel);
  const Index self = place_of(edges, cloud, p.piece.first + row % p.piece.count, patch.channel);
  const Index source = place_of(
      edges, cloud, clamped(edges.neighbors[edge], edges.points, bad_index), patch.channel);
  Pack<V> y = edge_value(edges, source, load<V>(edges.pq + self + edges.channels));
  PCSSL_EACH(v, V) y[v] = own.channel[v].activated(y[v]) - p.piece.centre[patch.channel + v];
  store(p.out + edge * edges.channels + patch.channel, y);
}

// A thread takes one point of a cloud: the piece's edges that end there, then those that start
// there.
template <int V>
__global__ void edge_rows_gradient_kernel(const EdgeRowsGradient p, const Inversion incoming) {
  const Edges& edges = p.piece.edges;
  const Patch<V> patch(edges.channels);
  const Index number = patch.part * kDown + patch.down;
  const Index cloud = number / edges.points, point = number % edges.points;
  if (!patch.active || cloud >= edges.clouds) return;
  const Channels<V> own(p.piece.activation, patch.channel);
  const auto place = [&](Index of) { return place_of(edges, cloud, of, patch.channel); };
  const auto add_edge = [&](Pack<V>& total, Index row, Index slot, Index source) {
    const Pack<V> q = load<V>(edges.pq + place(p.piece.first + row) + edges.channels);
    const Pack<V> y = edge_value(edges, place(source), q);
    const Index edge = (cloud * p.piece.count + row) * edges.k + slot;
    const Pack<V> gradient = load<V>(p.gradient + edge * edges.channels + patch.channel);
    PCSSL_EACH(v, V) total[v] += own.channel[v].gated(gradient[v], y[v]);
  };

  float* const out = p.out + place(point);
  Pack<V> total = load<V>(out);
  const int* const end = incoming.begin(cloud, point + 1);
#pragma unroll 4
  for (const int* entry = incoming.begin(cloud, point); entry < end; ++entry) {
    add_edge(total, *entry >> 8, *entry & 255, point);
  }
  store(out, total);

  const Index row = point - p.piece.first;
  if (row < 0 || row >= p.piece.count) return;
  const Index* const neighbors = edges.neighbors + (cloud * p.piece.count + row) * edges.k;
  total = load<V>(out + edges.channels);
#pragma unroll 4
  for (int slot = 0; slot < edges.k; ++slot)
    add_edge(total, row, slot, nearest_valid(neighbors[slot], edges.points));
  store(out + edges.channels, total);
}

}  // namespace

void run(const EdgeRows& p, const Launch& launch) {
  const Edges& edges = p.piece.edges;
  const Index parts = ceil_div(edges.clouds * p.piece.count * edges.k, kDown);
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "edge_rows", edge_rows_kernel<V>, Patch<V>::blocks(parts, edges.channels), p,
          launch.bad_index);
  };
  with_pack_width(begin, edges.channels, edges.pq, p.out);
}

void run(const EdgeRowsGradient& p, const Launch& launch) {
  const Edges& edges = p.piece.edges;
  const Inversion incoming =
      invert(launch, edges.neighbors, edges.clouds, p.piece.count * edges.k, edges.k, edges.points);
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "edge_rows_gradient", edge_rows_gradient_kernel<V>,
          Patch<V>::blocks(ceil_div(edges.clouds * edges.points, kDown), edges.channels), p,
          incoming);
  };
  with_pack_width(begin, edges.channels, edges.pq, p.gradient, p.out);
}

}  // namespace pcssl
