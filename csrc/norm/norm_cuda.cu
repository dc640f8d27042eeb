#include "norm/channels.h"
#include "norm/norm.cuh"

namespace pcssl {
namespace {

constexpr Index kPartRows = 16 * kDown;

template <int V, class Read, class Use>
__device__ __forceinline__ void for_own_rows(const Patch<V>& patch, Index rows, Read read,
                                             Use use) {
  for_rows(patch.part * kPartRows + patch.down, smaller(rows, (patch.part + 1) * kPartRows), read,
           use);
}

template <int V>
struct WithGradient {
  Pack<V> y, gradient;
};

template <int V, class Arguments>
__device__ __forceinline__ WithGradient<V> read_both(const Arguments& p, Index row, Index channel) {
  const Index at = row * p.activation.channels + channel;
  return {load<V>(p.y + at), load<V>(p.gradient + at)};
}

template <int V, class T>
__global__ void column_sums_kernel(const ColumnSums<T> p, double* partial) {
  const Patch<V> patch(p.channels);
  double sums[2][V] = {};
  if (patch.active) {
    const auto read = [&](Index row) {
      return load_floats<V>(p.y + row * p.channels + patch.channel);
    };
    ShiftedSums<V> own(read(patch.part * kPartRows));
    for_own_rows(patch, p.rows, read, [&](Index, const Pack<V>& y) { own.add(y); });
    own.add_to(sums);
  }
  write_partial(patch, p.channels, sums, partial);
}

template <int V, class From, class To>
__global__ void copy_rows_kernel(const CopyRows<From, To> p) {
  const Patch<V> patch(p.activation.channels);
  if (!patch.active) return;
  const Channels<V> own(p.activation, patch.channel);
  float centre[V];
  PCSSL_EACH(v, V) centre[v] = p.centre ? p.centre[patch.channel + v] : 0;
  for_own_rows(
      patch, p.rows,
      [&](Index row) { return load_floats<V>(p.from + row * p.from_stride + patch.channel); },
      [&](Index row, Pack<V> y) {
        PCSSL_EACH(v, V) y[v] = own.channel[v].activated(y[v]) - centre[v];
        store_floats(p.to + row * p.to_stride + patch.channel, y);
      });
}

template <int V>
__global__ void gradient_sums_kernel(const GradientSums p, double* partial) {
  const Patch<V> patch(p.activation.channels);
  double sums[2][V] = {};
  if (patch.active) {
    const Channels<V> own(p.activation, patch.channel);
    float sum[V] = {}, weighted[V] = {};
    for_own_rows(
        patch, p.rows, [&](Index row) { return read_both<V>(p, row, patch.channel); },
        [&](Index, const WithGradient<V>& at) {
          PCSSL_EACH(v, V)
          add_gradient(own.channel[v], at.y[v], at.gradient[v], sum[v], weighted[v]);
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
  for_own_rows(
      patch, p.rows, [&](Index row) { return read_both<V>(p, row, patch.channel); },
      [&](Index row, const WithGradient<V>& at) {
        store(p.out + row * p.activation.channels + patch.channel,
              own.input_gradients(at.y, at.gradient));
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

template <class T>
void run(const ColumnSums<T>& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start_reduction<V>(launch, "column_sums", column_sums_kernel<V, T>, p,
                       ceil_div(p.rows, kPartRows), p.channels, p.sums);
  };
  with_pack_width(begin, p.channels, p.y);
}
template void run(const ColumnSums<float>&, const Launch&);
template void run(const ColumnSums<Rounded>&, const Launch&);

template <class From, class To>
void run(const CopyRows<From, To>& p, const Launch& launch) {
  const auto begin = [&](auto width) {
    constexpr int V = decltype(width)::value;
    start(launch, "copy_rows", copy_rows_kernel<V, From, To>,
          Patch<V>::blocks(ceil_div(p.rows, kPartRows), p.activation.channels), p);
  };
  with_pack_width(begin, p.activation.channels | p.from_stride | p.to_stride, p.from, p.to);
}
template void run(const CopyRows<float, float>&, const Launch&);
template void run(const CopyRows<float, Rounded>&, const Launch&);
template void run(const CopyRows<Rounded, float>&, const Launch&);

void run(const Normalize& p, const Launch& launch) {
  const Index width = p.activation.channels;
  run(CopyRows<float, float>{p.y, p.out, p.rows, width, width, p.activation, nullptr}, launch);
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
