// Where each cloud lies, so that scores by dot products can be taken round its centre.
#pragma once

#include "common/patch.cuh"
#include "knn/knn.h"

namespace pcssl {
namespace {

struct Frame {
  float* centres;  // (B, C)
  float* extents;  // (B, strips of channels): the largest distance from the first point
  int strips;
};

template <int V>
__global__ void frame_kernel(const Knn p, const Frame frame) {
  const Patch<V> patch(p.channels);
  const float* const x = p.x + patch.part * p.points * p.channels;
  float sum[V] = {}, extent = 0;
  if (patch.active) {
    const auto read = [&](Index point) { return load<V>(x + point * p.channels + patch.channel); };
    const Pack<V> first = read(0);
    for_rows<8>(Index{patch.down}, p.points, read, [&](Index, const Pack<V>& row) {
      PCSSL_EACH(v, V) {
        const float shifted = finite_or_zero(row[v]) - finite_or_zero(first[v]);
        sum[v] += shifted, extent = larger(extent, fabsf(shifted));
      }
    });
  }
  double sums[V];
  PCSSL_EACH(v, V) sums[v] = sum[v];
  sum_down(patch, p.channels, sums, [&](Index c, double total) {
    frame.centres[patch.part * p.channels + c] =
        static_cast<float>(finite_or_zero(x[c]) + total / p.points);
  });
  extent = block_reduce(extent, Largest{});
  if (threadIdx.x == 0) frame.extents[blockIdx.x] = extent;
}

template <int V>
Frame find_frame(const Knn& p, const Launch& launch) {
  const Index strips = Patch<V>::blocks(1, p.channels);
  const Frame frame{launch.workspace<float>(p.clouds * p.channels),
                    launch.workspace<float>(p.clouds * strips), static_cast<int>(strips)};
  start(launch, "knn", frame_kernel<V>, p.clouds * strips, p, frame);
  return frame;
}

}  // namespace
}  // namespace pcssl
