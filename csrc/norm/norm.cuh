// What the CUDA kernels of the normalised layers share.
#pragma once

#include "common/patch.cuh"
#include "norm/norm.h"

namespace pcssl {
namespace {

struct ReadOne {
  PCSSL_SHARED float operator()(const float* from) const { return *from; }
};

template <int V>
struct Channels {
  Channel<float> channel[V];
  Correction<float> correction[V];

  __device__ Channels(const Activation& activation, Index first,
                      const float* corrections = nullptr) {
    PCSSL_EACH(v, V) {
      channel[v] = activation.channel(first + v, ReadOne{});
      correction[v] = corrections ? activation.correction(corrections, first + v, ReadOne{})
                                  : Correction<float>{0, 0};
    }
  }
};

// Writes the block's two sums per channel to its part of `partial`, (parts, 2, C).
template <int V>
__device__ void write_partial(const Patch<V>& patch, Index channels, const double (&sums)[2][V],
                              double* partial) {
  PCSSL_EACH(i, 2) {
    double* const row = partial + (2 * patch.part + i) * channels;
    sum_down(patch, channels, sums[i], [=](Index c, double total) { row[c] = total; });
  }
}

__global__ void sum_parts_kernel(const double* partial, Index parts, Index size, double* out) {
  const Patch<1> patch(size);
  double sum[1] = {};
#pragma unroll 8
  for (Index part = patch.active ? patch.down : parts; part < parts; part += kDown) {
    sum[0] += partial[part * size + patch.channel];
  }
  sum_down(patch, size, sum, [=](Index i, double total) { out[i] = total; });
}

// Runs kernel(p, partial, ...) over `parts` parts, then adds up their sums into `sums`, (2, C).
template <int V, class Kernel, class Arguments, class... More>
void start_reduction(const Launch& launch, const char* name, Kernel kernel, const Arguments& p,
                     Index parts, Index channels, double* sums, More... more) {
  double* const partial = launch.workspace<double>(parts * 2 * channels);
  start(launch, name, kernel, Patch<V>::blocks(parts, channels), p, partial, more...);
  start(launch, name, sum_parts_kernel, Patch<1>::blocks(1, 2 * channels), partial, parts,
        2 * channels, sums);
}

}  // namespace
}  // namespace pcssl
