// The kernels for clouds of any size and width; resident_cuda.cu has others that serve most. Rows
// are the points of all clouds, in order, so that blocks which run together gather from the same
// few clouds and find them in cache.
#include "common/inversion.cuh"
#include "edge_conv/resident.h"
#include "norm/norm.cuh"

namespace pcssl {
namespace {

constexpr Index kReducedPoints = 4 * kDown;  // by one block

// One point's view of the graph, at a thread's channels.
template <int V>
struct Vertex {
  Edges edges;
  Index row, first_row;  // its own, and its cloud's first
  const float* pq;

  __device__ Vertex(const Edges& all, Index own_row, Index channel)
      : edges(all),
        row(own_row),
        first_row(own_row / all.points * all.points),
        pq(all.pq + channel) {}

  __device__ Pack<V> p(Index of) const { return load<V>(pq + 2 * of * edges.channels); }
  __device__ Pack<V> q(Index of) const { return load<V>(pq + (2 * of + 1) * edges.channels); }
  __device__ Index neighbor(int slot) const {
    return first_row + nearest_valid(edges.neighbors[row * edges.k + slot], edges.points);
  }
};

// Apart from the gathers, whose loads an atomic in their midst would keep from overlapping.
__global__ void check_neighbors_kernel(const Edges edges, std::int32_t* bad_index) {
  const Index edge = item_number();
  if (edge < edges.clouds * edges.points * edges.k)
    clamped(edges.neighbors[edge], edges.points, bad_index);
}

template <int V>
__global__ void edge_reduce_kernel(const EdgeReduce p, double* partial) {
  const Index channels = p.edges.channels, rows = p.edges.clouds * p.edges.points;
  const int k = static_cast<int>(p.edges.k);
  const Patch<V> patch(channels);
  const Index first = patch.part * kReducedPoints + patch.down;
  double sums[2][V] = {};
  if (patch.active && first < rows) {
    const Vertex<V> origin(p.edges, first, patch.channel);
    const Pack<V> first_p = origin.p(first), first_q = origin.q(first);
    float sign[V], pivot[V], sum[V] = {}, squares[V] = {};
    PCSSL_EACH(v, V)
    sign[v] = direction(p.gamma[patch.channel + v]), pivot[v] = first_p[v] + first_q[v];
    int count = 0;
    for (Index row = first; row < smaller(rows, first + kReducedPoints); row += kDown, count += k) {
      const Vertex<V> vertex(p.edges, row, patch.channel);
      const Pack<V> own = vertex.q(row);
      Pack<V> best = vertex.p(vertex.neighbor(0));
      PCSSL_EACH(v, V) best[v] *= sign[v];
      int slot[V] = {};
#pragma unroll 4
      for (int s = 0; s < k; ++s) {
        const Pack<V> source = vertex.p(vertex.neighbor(s));
        PCSSL_EACH(v, V) {
          const float y = source[v] + (own[v] - pivot[v]);
          sum[v] += y, squares[v] += y * y;
          if (sign[v] * source[v] > best[v]) best[v] = sign[v] * source[v], slot[v] = s;
        }
      }
      if (!p.winners) continue;
      Pack<V, std::uint8_t> slots;
      PCSSL_EACH(v, V)
      best[v] = sign[v] * best[v] + own[v], slots[v] = static_cast<std::uint8_t>(slot[v]);
      store(p.winners + row * channels + patch.channel, best);
      store(p.slots + row * channels + patch.channel, slots);
    }
    PCSSL_EACH(v, V) add_unshifted(sums[0][v], sums[1][v], sum[v], squares[v], pivot[v], count);
  }
  write_partial(patch, channels, sums, partial);
}

// The gradient at Q_i sums over i's own edges. The winner's share is kept in `won` for P's.
template <int V>
__global__ void gradient_at_q_kernel(const EdgeGradient p, float* won) {
  const Index channels = p.edges.channels;
  const Patch<V> patch(channels);
  const Index row = patch.part * kDown + patch.down, at = row * channels + patch.channel;
  if (!patch.active || row >= p.edges.clouds * p.edges.points) return;
  const Channels<V> own(p.activation, patch.channel, p.corrections);
  const Vertex<V> vertex(p.edges, row, patch.channel);
  const Pack<V> q = vertex.q(row), winner = load<V>(p.winners + at);
  Pack<V> share = load<V>(p.gradient + at), total;
  PCSSL_EACH(v, V)
  total[v] = share[v] = own.channel[v].scale * own.channel[v].gated(share[v], winner[v]);
#pragma unroll 4
  for (int s = 0; s < p.edges.k; ++s) {
    const Pack<V> source = vertex.p(vertex.neighbor(s));
    PCSSL_EACH(v, V) total[v] -= own.correction[v].at(source[v] + (q[v] - own.channel[v].mean));
  }
  store(won + at, share);
  store(p.out + (2 * row + 1) * channels + patch.channel, total);
}

// The gradient at P_j sums over the edges that end in j.
template <int V>
__global__ void gradient_at_p_kernel(const EdgeGradient p, const float* won,
                                     const Inversion incoming) {
  const Index channels = p.edges.channels;
  const Patch<V> patch(channels);
  const Index row = patch.part * kDown + patch.down, cloud = row / p.edges.points;
  if (!patch.active || cloud >= p.edges.clouds) return;
  const Channels<V> own(p.activation, patch.channel, p.corrections);
  const Vertex<V> vertex(p.edges, row, patch.channel);
  const Pack<V> source = vertex.p(row);
  const int* const entries = incoming.begin(cloud, row - vertex.first_row);
  const auto count = static_cast<int>(incoming.begin(cloud, row - vertex.first_row + 1) - entries);
  Pack<V> total{};
#pragma unroll 4
  for (int e = 0; e < count; ++e) {
    const Index other = vertex.first_row + (entries[e] >> 8), at = other * channels + patch.channel;
    const Pack<V> q = vertex.q(other);
    const auto slots = load<V>(p.slots + at);
    PCSSL_EACH(v, V) {
      total[v] -= own.correction[v].at(source[v] + (q[v] - own.channel[v].mean));
      if (slots[v] == (entries[e] & 255)) total[v] += won[at + v];
    }
  }
  store(p.out + 2 * row * channels + patch.channel, total);
}

}  // namespace

void run(const EdgeReduce& p, const Launch& launch) {
  if (run_resident(p, launch)) return;
  const Index rows = p.edges.clouds * p.edges.points;
  start(launch, "edge_reduce", check_neighbors_kernel, blocks_for(rows * p.edges.k), p.edges,
        launch.bad_index);
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start_reduction<V>(launch, "edge_reduce", edge_reduce_kernel<V>, p,
                       ceil_div(rows, kReducedPoints), p.edges.channels, p.sums);
  };
  with_pack_width(begin, p.edges.channels, p.edges.pq, p.winners, p.slots);
}

void run(const EdgeGradient& p, const Launch& launch) {
  if (run_resident(p, launch)) return;
  const Edges& edges = p.edges;
  const Index rows = edges.clouds * edges.points;
  const Inversion incoming =
      invert(launch, edges.neighbors, edges.clouds, edges.points * edges.k, edges.k, edges.points);
  float* const won = launch.workspace<float>(rows * edges.channels);
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    const Index blocks = Patch<V>::blocks(ceil_div(rows, kDown), edges.channels);
    start(launch, "edge_gradient", gradient_at_q_kernel<V>, blocks, p, won);
    start(launch, "edge_gradient", gradient_at_p_kernel<V>, blocks, p, won, incoming);
  };
  with_pack_width(begin, edges.channels, edges.pq, p.winners, p.gradient, p.slots, p.out, won);
}

}  // namespace pcssl
