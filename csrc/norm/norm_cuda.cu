#include "norm/channels.h"
#include "norm/norm.cuh"

namespace pcssl {
namespace {

constexpr Index kPartRows = 16 * kDown;

// Calls body(offset) for each of this thread's rows.
template <int V, class Body>
__device__ __forceinline__ void for_own_rows(const Patch<V>& patch, Index rows, Index channels,
                                             Body body) {
  const Index end = smaller(rows, (patch.part + 1) * kPartRows);
#pragma unroll 4
  for (Index row = patch.part * kPartRows + patch.down; row < end; row += kDown) {
    body(row * channels + patch.channel);
  }
}

template <int V>
__global__ void column_sums_kernel(const ColumnSums p, double* partial) {
  const Patch<V> patch(p.channels);
  double sums[2][V] = {};
  if (patch.active) {
    const auto pivot = load<V>(p.y + patch.part * kPartRows * p.channels + patch.channel);
    float sum[V] = {}, squares[V] = {};
    int count = 0;
    for_own_rows(patch, p.rows, p.channels, [&](Index at) {
      const auto y = load<V>(p.y + at);
      PCSSL_EACH(v, V)
      sum[v] += y[v] - pivot[v], squares[v] += (y[v] - pivot[v]) * (y[v] - pivot[v]);
      ++count;
    });
    PCSSL_EACH(v, V) add_unshifted(sums[0][v], sums[1][v], sum[v], squares[v], pivot[v], count);
  }
  write_partial(patch, p.channels, sums, partial);
}

template <int V>
__global__ void normalize_kernel(const Normalize p) {
  const Patch<V> patch(p.activation.channels);
  if (!patch.active) return;
  const Channels<V> own(p.activation, patch.channel);
  for_own_rows(patch, p.rows, p.activation.channels, [&](Index at) {
    auto y = load<V>(p.y + at);
    PCSSL_EACH(v, V) y[v] = own.channel[v].activated(y[v]);
    store(p.out + at, y);
  });
}

template <int V>
__global__ void gradient_sums_kernel(const GradientSums p, double* partial) {
  const Patch<V> patch(p.activation.channels);
  double sums[2][V] = {};
  if (patch.active) {
    const Channels<V> own(p.activation, patch.channel);
    float sum[V] = {}, weighted[V] = {};
    for_own_rows(patch, p.rows, p.activation.channels, [&](Index at) {
      const auto y = load<V>(p.y + at), gradient = load<V>(p.gradient + at);
      PCSSL_EACH(v, V) add_gradient(own.channel[v], y[v], gradient[v], sum[v], weighted[v]);
    });
    PCSSL_EACH(v, V) sums[0][v] = sum[v], sums[1][v] = weighted[v];
  }
  write_partial(patch, p.activation.channels, sums, partial);
}

template <int V>
__global__ void normalize_gradient_kernel(const NormalizeGradient p) {
  const Patch<V> patch(p.activation.channels);
  if (!patch.active) return;
  const Channels<V> own(p.activation, patch.channel, p.corrections);
  for_own_rows(patch, p.rows, p.activation.channels, [&](Index at) {
    const auto y = load<V>(p.y + at);
    auto gradient = load<V>(p.gradient + at);
    PCSSL_EACH(v, V)
    gradient[v] = input_gradient(own.channel[v], own.correction[v], y[v], gradient[v]);
    store(p.out + at, gradient);
  });
}

template <class PerChannel>
__global__ void channel_kernel(const PerChannel p) {
  if (item_number() < p.statistics.channels) p.apply(item_number());
}

}  // namespace

void run(const NormAffine& p, const Launch& launch) {
  start(launch, "norm_affine", channel_kernel<NormAffine>, blocks_for(p.statistics.channels), p);
}

void run(const NormCorrections& p, const Launch& launch) {
  start(launch, "norm_corrections", channel_kernel<NormCorrections>,
        blocks_for(p.statistics.channels), p);
}

void run(const ColumnSums& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start_reduction<V>(launch, "column_sums", column_sums_kernel<V>, p, ceil_div(p.rows, kPartRows),
                       p.channels, p.sums);
  };
  with_pack_width(begin, p.channels, p.y);
}

void run(const Normalize& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "normalize", normalize_kernel<V>,
          Patch<V>::blocks(ceil_div(p.rows, kPartRows), p.activation.channels), p);
  };
  with_pack_width(begin, p.activation.channels, p.y, p.out);
}

void run(const GradientSums& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start_reduction<V>(launch, "gradient_sums", gradient_sums_kernel<V>, p,
                       ceil_div(p.rows, kPartRows), p.activation.channels, p.sums);
  };
  with_pack_width(begin, p.activation.channels, p.y, p.gradient);
}

void run(const NormalizeGradient& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "normalize_gradient", normalize_gradient_kernel<V>,
          Patch<V>::blocks(ceil_div(p.rows, kPartRows), p.activation.channels), p);
  };
  with_pack_width(begin, p.activation.channels, p.y, p.gradient, p.out);
}

}  // namespace pcssl
