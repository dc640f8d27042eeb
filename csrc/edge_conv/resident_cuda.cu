// A block copies a slab of one cloud's channels to shared memory and gathers from there, which
// spares the L2 cache a read for every edge.
#include "common/inversion.cuh"
#include "edge_conv/resident.h"
#include "norm/norm.cuh"

namespace pcssl {
namespace {

constexpr int V = 4;
constexpr int kSlabThreads = 1024, kSlabWarps = kSlabThreads / kWarp;
constexpr int kMostAcross = 8;  // threads to a point; with so many, a gather meets no bank twice
constexpr int kMostSweeps = 4;  // points of a thread whose gradients it keeps in registers

// The neighbours in 16 bits, four slots at a time, since every slab reads them again.
using Slots = Pack<4, std::uint16_t>;

struct ShortGraph {
  Slots* lists;  // (B, packs, N)
  int points, k, packs;

  __device__ const Slots* of(Index cloud, int point) const {
    return lists + cloud * packs * points + point;
  }

  template <class Visit>
  __device__ __forceinline__ void for_neighbors(Index cloud, int point, Visit visit) const {
    const Slots* from = of(cloud, point);
    Slots next = *from;
    int slot = 0;
#pragma unroll 1
    for (; slot + 4 <= k; slot += 4) {
      const Slots own = next;
      if (slot + 4 < k) next = *(from += points);
      PCSSL_EACH(i, 4) visit(slot + i, own[i]);
    }
#pragma unroll 1
    for (; slot < k; ++slot) visit(slot, from->at[slot % 4]);
  }
};

__global__ void shorten_kernel(const Edges edges, const ShortGraph graph, std::int32_t* bad_index) {
  const Index row = item_number() / graph.packs, cloud = row / edges.points;
  const auto pack = static_cast<int>(item_number() - row * graph.packs);
  if (cloud >= edges.clouds) return;
  Index given[4];
  PCSSL_EACH(i, 4) given[i] = edges.neighbors[row * edges.k + smaller(4 * pack + i, graph.k - 1)];
  Slots slots;
  PCSSL_EACH(i, 4)
  slots[i] = static_cast<std::uint16_t>(clamped(given[i], edges.points, bad_index));
  graph.lists[(cloud * graph.packs + pack - cloud) * edges.points + row] = slots;
}

ShortGraph shorten(const Edges& edges, const Launch& launch) {
  const Index packs = ceil_div(edges.k, 4), count = edges.clouds * edges.points * packs;
  const ShortGraph graph{launch.workspace<Slots>(count), static_cast<int>(edges.points),
                         static_cast<int>(edges.k), static_cast<int>(packs)};
  start(launch, "edge_conv", shorten_kernel, blocks_for(count), edges, graph, launch.bad_index);
  return graph;
}

// A thread's place in a slab of `Across` packs of channels.
template <int Across>
struct Slab {
  static constexpr int kWidth = Across * V, kSweep = kSlabThreads / Across;

  int cloud, points, channels, first_channel, across, channel, first_point;

  __device__ explicit Slab(const Edges& edges)
      : points(static_cast<int>(edges.points)),
        channels(static_cast<int>(edges.channels)),
        across(threadIdx.x % Across) {
    const auto slabs = static_cast<unsigned>(ceil_div(edges.channels, kWidth));
    cloud = blockIdx.x / slabs;
    first_channel = blockIdx.x % slabs * kWidth;
    // Threads beyond the last channel get valid parameters, and no point.
    const bool active = first_channel + across * V < channels;
    channel = active ? first_channel + across * V : first_channel;
    first_point = active ? threadIdx.x / Across : points;
  }
  static Index blocks(const Edges& edges) {
    return edges.clouds * ceil_div(edges.channels, kWidth);
  }

  // The cloud's part of a tensor with `each` rows a point, and this thread's place in one of those.
  template <class T>
  __device__ T* rows_of(T* tensor, int each = 1) const {
    return tensor + Index{cloud} * (points * channels * each);
  }
  __device__ unsigned at(int row) const { return row * channels + channel; }

  // Leaves each warp's sum of each channel in `table`.
  __device__ void sum_warps(const Pack<V>& own, float (&table)[kSlabWarps][kWidth]) const {
    PCSSL_EACH(v, V) {
      const float sum = lane_reduce(own[v], Across, kWarp, Sum{});
      if (lane_number() < Across) table[warp_number()][across * V + v] = sum;
    }
  }
  __device__ static double total(const float (&table)[kSlabWarps][kWidth], int column) {
    double sum = 0;
#pragma unroll 8
    for (int warp = 0; warp < kSlabWarps; ++warp) sum += table[warp][column];
    return sum;
  }
};

// Calls body(Across) for the widest slab that fits, or a narrower one to occupy the whole GPU.
template <int Across, class Fits, class Body>
bool with_slab(const Edges& edges, const Gpu& gpu, Fits fits, Body body) {
  if (2 * edges.points * edges.channels > INT32_MAX) return false;
  if constexpr (Across > 1) {
    const bool too_few = Across > 2 && 2 * Slab<Across>::blocks(edges) <= gpu.multiprocessors;
    if (too_few || !fits(Across)) return with_slab<Across / 2>(edges, gpu, fits, body);
  }
  if (fits(Across)) body(std::integral_constant<int, Across>{});
  return fits(Across);
}

template <int Across>
__global__ void __launch_bounds__(kSlabThreads, 1)
    reduce_kernel(const EdgeReduce p, const ShortGraph graph, double* partial) {
  using S = Slab<Across>;
  __shared__ float of_warp[2][kSlabWarps][S::kWidth];
  const S slab(p.edges);
  Pack<V>* const table = shared_memory<Pack<V>>() + slab.across;
  const float* const pq = slab.rows_of(p.edges.pq, 2);

  // Everything is multiplied by the direction, so that the largest value wins.
  Pack<V> sign, pivot, sum{}, squares{};
  PCSSL_EACH(v, V) {
    sign[v] = direction(p.gamma[slab.channel + v]);
    pivot[v] = sign[v] * (pq[slab.at(0) + v] + pq[slab.at(1) + v]);
  }
  const auto directed = [&](Pack<V> row) {
    PCSSL_EACH(v, V) row[v] *= sign[v];
    return row;
  };
  for_rows<4, S::kSweep>(
      slab.first_point, graph.points, [&](int point) { return load<V>(pq + slab.at(2 * point)); },
      [&](int point, const Pack<V>& row) { table[point * Across] = directed(row); });
  __syncthreads();

#pragma unroll 1
  for (int point = slab.first_point; point < graph.points; point += S::kSweep) {
    const Pack<V> own = directed(load<V>(pq + slab.at(2 * point + 1)));
    Pack<V> best, shift;
    int slots[V] = {};
    PCSSL_EACH(v, V) best[v] = -INFINITY, shift[v] = own[v] - pivot[v];
    graph.for_neighbors(slab.cloud, point, [&](int slot, int other) {
      const Pack<V> source = table[other * Across];
      PCSSL_EACH(v, V) {
        const float y = source[v] + shift[v];
        sum[v] += y, squares[v] += y * y;
        if (source[v] > best[v]) best[v] = source[v], slots[v] = slot;
      }
    });
    if (!p.winners) continue;
    Pack<V, std::uint8_t> bytes;
    PCSSL_EACH(v, V) best[v] += own[v], bytes[v] = static_cast<std::uint8_t>(slots[v]);
    store(slab.rows_of(p.winners) + slab.at(point), directed(best));
    store(slab.rows_of(p.slots) + slab.at(point), bytes);
  }

  slab.sum_warps(directed(sum), of_warp[0]);
  slab.sum_warps(squares, of_warp[1]);
  __syncthreads();
  const int c = slab.first_channel + threadIdx.x;
  if (threadIdx.x >= S::kWidth || c >= slab.channels) return;
  double sums[2] = {};
  add_unshifted(sums[0], sums[1], S::total(of_warp[0], threadIdx.x),
                S::total(of_warp[1], threadIdx.x), pq[c] + pq[slab.channels + c],
                graph.points * graph.k);
  PCSSL_EACH(i, 2) partial[(Index{2} * slab.cloud + i) * slab.channels + c] = sums[i];
}

// The tables of P, of Q with a row of zeros for the lists' padding, and of the winners' shares.
Index gradient_bytes(Index points, int across) {
  return (3 * points + 1) * across * sizeof(Pack<V>);
}

// The backward pass of one slab, in the order of its steps, with a barrier after each.
template <int Across>
class SlabGradient {
 public:
  using S = Slab<Across>;

  __device__ SlabGradient(const EdgeGradient& p, const ShortGraph& graph, const S& own)
      : p_(p),
        graph_(graph),
        slab_(own),
        of_p_(shared_memory<Pack<V>>() + slab_.across),
        of_q_(of_p_ + plane()),
        shares_(of_q_ + plane() + Across) {}

  // P and Q are shifted so that each is small, and their sum is y - mean. Returns the sum of the
  // sizes of this thread's shares.
  __device__ __forceinline__ Pack<V> fill_tables() const {
    const Channels<V> own(p_.activation, slab_.channel);
    const float* const pq = slab_.rows_of(p_.edges.pq, 2);
    const Pack<V> pivot = load<V>(pq + slab_.at(0));
    Pack<V> sizes{};
#pragma unroll 1
    for (int point = slab_.first_point; point < graph_.points; point += S::kSweep) {
      Pack<V> at_p = load<V>(pq + slab_.at(2 * point)),
              at_q = load<V>(pq + slab_.at(2 * point + 1));
      const Pack<V> winner = load<V>(slab_.rows_of(p_.winners) + slab_.at(point));
      Pack<V> share = load<V>(slab_.rows_of(p_.gradient) + slab_.at(point));
      PCSSL_EACH(v, V) {
        at_p[v] -= pivot[v], at_q[v] += pivot[v] - own.channel[v].mean;
        share[v] = own.channel[v].scale * own.channel[v].gated(share[v], winner[v]);
        sizes[v] += fabsf(share[v]);
      }
      of_p_[point * Across] = at_p, of_q_[point * Across] = at_q, shares_[point * Across] = share;
    }
    if (threadIdx.x < Across) of_q_[plane()] = {};
    return sizes;
  }

  __device__ __forceinline__ void write_at_q() const {
    const Channels<V> own(p_.activation, slab_.channel, p_.corrections);
#pragma unroll 1
    for (int point = slab_.first_point; point < graph_.points; point += S::kSweep) {
      Pack<V> others{};
      graph_.for_neighbors(slab_.cloud, point,
                           [&](int, int other) { add(others, of_p_[other * Across]); });
      write(2 * point + 1, own, shares_[point * Across], of_q_[point * Across], others, graph_.k);
    }
  }

  // A thread's shares as multiples of their channel's unit, and the points that they go to.
  struct Wins {
    int amounts[kMostSweeps][V];
    Slots points[kMostSweeps];
  };

  // Leaves zeros in the shares' table, which from here on holds integer sums.
  __device__ __forceinline__ Wins take_shares(const float* units) const {
    Wins wins;
    Pack<V, std::uint8_t> slots[kMostSweeps];
    for_sweeps([&](int sweep, int point) {
      slots[sweep] = load<V>(slab_.rows_of(p_.slots) + slab_.at(point));
    });
    Pack<V> per_unit;
    PCSSL_EACH(v, V) per_unit[v] = 1 / units[slab_.across * V + v];
    for_sweeps([&](int sweep, int point) {
      const Pack<V> share = shares_[point * Across];
      shares_[point * Across] = {};
      PCSSL_EACH(v, V) {
        const int slot = smaller<int>(slots[sweep][v], graph_.k - 1);
        wins.points[sweep][v] =
            graph_.of(slab_.cloud, point)[slot / 4 * graph_.points].at[slot % 4];
        wins.amounts[sweep][v] = __float2int_rn(share[v] * per_unit[v]);
      }
    });
    return wins;
  }

  __device__ __forceinline__ void scatter(const Wins& wins) const {
    for_sweeps([&](int sweep, int) {
      PCSSL_EACH(v, V) atomicAdd(&won(wins.points[sweep][v], v), wins.amounts[sweep][v]);
    });
  }

  __device__ __forceinline__ void write_at_p(const Lists<PaddedGroups>& incoming,
                                             const float* units) const {
    const Channels<V> own(p_.activation, slab_.channel, p_.corrections);
#pragma unroll 1
    for (int point = slab_.first_point; point < graph_.points; point += S::kSweep) {
      const auto* const list = reinterpret_cast<const Slots*>(incoming.begin(slab_.cloud, point));
      const auto* const end =
          reinterpret_cast<const Slots*>(incoming.begin(slab_.cloud, point + 1));
      Pack<V> others{}, direct;
      int count = 0;
      for_rows<2, 1>(
          0, static_cast<int>(end - list), [&](int pack) { return list[pack]; },
          [&](int, const Slots& sources) {
            PCSSL_EACH(i, 4) {
              add(others, of_q_[sources[i] * Across]);
              count += sources[i] < graph_.points;
            }
          });
      PCSSL_EACH(v, V) direct[v] = won(point, v) * units[slab_.across * V + v];
      write(2 * point, own, direct, of_p_[point * Across], others, count);
    }
  }

 private:
  __device__ int plane() const { return graph_.points * Across; }
  // Each pack is turned a little further, to spread one channel's sums over the banks.
  __device__ int& won(int point, int v) const {
    const unsigned pack = point * Across;
    return reinterpret_cast<int*>(shares_ + pack)[(v + pack / kMostAcross) % V];
  }
  __device__ static void add(Pack<V>& total, const Pack<V> row) {
    PCSSL_EACH(v, V) total[v] += row[v];
  }

  template <class Body>
  __device__ __forceinline__ void for_sweeps(Body body) const {
    PCSSL_EACH(sweep, kMostSweeps) {
      const int point = slab_.first_point + sweep * S::kSweep;
      if (point < graph_.points) body(sweep, point);
    }
  }

  // `direct`, less the corrections of `count` edges from one end to `others` in all.
  __device__ __forceinline__ void write(int row, const Channels<V>& own, Pack<V> direct,
                                        const Pack<V> end, const Pack<V>& others, int count) const {
    PCSSL_EACH(v, V) {
      const Correction<float>& correction = own.correction[v];
      direct[v] -= count * correction.at(end[v]) + correction.per_deviation * others[v];
    }
    store(slab_.rows_of(p_.out, 2) + slab_.at(row), direct);
  }

  const EdgeGradient& p_;
  const ShortGraph& graph_;
  const S& slab_;
  Pack<V>*const of_p_, *const of_q_, *const shares_;
};

// The winners' shares reach P by integer atomics, whose order makes no difference. Their unit is
// about 2^-30 of the sum of the shares' sizes in that cloud and channel, so no sum can overflow.
template <int Across>
__global__ void __launch_bounds__(kSlabThreads, 1)
    gradient_kernel(const EdgeGradient p, const ShortGraph graph,
                    const Lists<PaddedGroups> incoming) {
  using S = Slab<Across>;
  __shared__ float of_warp[kSlabWarps][S::kWidth], units[S::kWidth];
  const S slab(p.edges);
  const SlabGradient<Across> steps(p, graph, slab);
  slab.sum_warps(steps.fill_tables(), of_warp);
  __syncthreads();
  if (threadIdx.x < S::kWidth) {
    const auto size = static_cast<float>(S::total(of_warp, threadIdx.x));
    units[threadIdx.x] = size < INFINITY ? ldexpf(1, ilogbf(larger(size, 1e-28f)) - 29) : NAN;
  }
  steps.write_at_q();
  __syncthreads();
  const auto wins = steps.take_shares(units);
  __syncthreads();
  steps.scatter(wins);
  __syncthreads();
  steps.write_at_p(incoming, units);
}

}  // namespace

bool run_resident(const EdgeReduce& p, const Launch& launch) {
  const Edges& edges = p.edges;
  const Gpu gpu(launch);
  const auto bytes = [&](int across) -> Index { return edges.points * across * sizeof(Pack<V>); };
  const auto fits = [&](int across) { return bytes(across) <= gpu.spare_bytes(); };
  const auto begin = [&](auto across) {
    constexpr int A = decltype(across)::value;
    double* const partial = launch.workspace<double>(edges.clouds * 2 * edges.channels);
    start<kSlabThreads>(launch, "edge_reduce", reduce_kernel<A>,
                        Grid(Slab<A>::blocks(edges), bytes(A)), p, shorten(edges, launch), partial);
    sum_parts(launch, "edge_reduce", partial, edges.clouds, 2 * edges.channels, p.sums);
  };
  return holds_packs(edges.channels, edges.pq, p.winners, p.slots) &&
         with_slab<kMostAcross>(edges, gpu, fits, begin);
}

bool run_resident(const EdgeGradient& p, const Launch& launch) {
  const Edges& edges = p.edges;
  const Gpu gpu(launch);
  const auto fits = [&](int across) {
    return gradient_bytes(edges.points, across) <= gpu.spare_bytes() &&
           edges.points * across <= kMostSweeps * kSlabThreads;
  };
  const auto begin = [&](auto across) {
    constexpr int A = decltype(across)::value;
    const auto incoming = invert<PaddedGroups>(launch, edges.neighbors, edges.clouds,
                                               edges.points * edges.k, edges.k, edges.points);
    start<kSlabThreads>(launch, "edge_gradient", gradient_kernel<A>,
                        Grid(Slab<A>::blocks(edges), gradient_bytes(edges.points, A)), p,
                        shorten(edges, launch), incoming);
  };
  return holds_packs(edges.channels, edges.pq, p.winners, p.gradient, p.slots, p.out) &&
         with_slab<kMostAcross>(edges, gpu, fits, begin);
}

}  // namespace pcssl
