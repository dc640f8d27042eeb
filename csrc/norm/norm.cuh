// What the CUDA kernels of the normalised layers share.
#pragma once

#include "common/patch.cuh"
#include "norm/norm.h"

namespace pcssl {
namespace {

struct ReadOne {
  PCSSL_SHARED float operator()(const float* from) const { return *from; }
};

// A thread's channels. Without an affine, the activation changes nothing.
template <int V>
struct Channels {
  Channel<float> channel[V];
  Correction<float> correction[V];

  __device__ Channels(const Activation& activation, Index first,
                      const float* corrections = nullptr) {
    PCSSL_EACH(v, V) {
      channel[v] =
          activation.affine ? activation.channel(first + v, ReadOne{}) : Channel<float>{0, 1, 0, 1};
      correction[v] = corrections ? activation.correction(corrections, first + v, ReadOne{})
                                  : Correction<float>{0, 0};
    }
  }

  __device__ Pack<V> activated(Pack<V> y) const {
    PCSSL_EACH(v, V) y[v] = channel[v].activated(y[v]);
    return y;
  }
  __device__ Pack<V> input_gradients(Pack<V> y, const Pack<V>& gradient) const {
    PCSSL_EACH(v, V) y[v] = input_gradient(channel[v], correction[v], y[v], gradient[v]);
    return y;
  }
};

// The sums of a few rows and of their squares, taken round one of them.
template <int V>
struct ShiftedSums {
  Pack<V> pivot, sum{}, squares{};
  int count = 0;

  __device__ explicit ShiftedSums(const Pack<V>& row) : pivot(row) {}

  __device__ void add(const Pack<V>& y) {
    PCSSL_EACH(v, V) {
      const float shifted = y[v] - pivot[v];
      sum[v] += shifted, squares[v] += shifted * shifted;
    }
    ++count;
  }
  __device__ void add_to(double (&sums)[2][V]) const {
    PCSSL_EACH(v, V) add_unshifted(sums[0][v], sums[1][v], sum[v], squares[v], pivot[v], count);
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

constexpr int kSummedColumns = 8;

template <class T>
__global__ void sum_parts_kernel(const T* partial, Index parts, Index size, T* out) {
  __shared__ double of_warp[kThreads / kWarp][kSummedColumns];
  const Index column = Index{blockIdx.x} * kSummedColumns + threadIdx.x % kSummedColumns;
  double sum = 0;
#pragma unroll 8
  for (Index part = column < size ? threadIdx.x / kSummedColumns : parts; part < parts;
       part += kThreads / kSummedColumns) {
    sum += partial[part * size + column];
  }
  sum = lane_reduce(sum, kSummedColumns, kWarp, Sum{});
  if (lane_number() < kSummedColumns) of_warp[warp_number()][lane_number()] = sum;
  __syncthreads();
  if (threadIdx.x >= kSummedColumns || column >= size) return;
  for (int warp = 1; warp < kThreads / kWarp; ++warp) sum += of_warp[warp][threadIdx.x];
  out[column] = static_cast<T>(sum);
}

// Adds up (parts, size) in a fixed order.
template <class T>
void sum_parts(const Launch& launch, const char* name, const T* partial, Index parts, Index size,
               T* out) {
  start(launch, name, sum_parts_kernel<T>, ceil_div(size, kSummedColumns), partial, parts, size,
        out);
}

// Runs kernel(p, partial, ...) over `parts` parts, then adds up their sums into `sums`, (2, C).
template <int V, class Kernel, class Arguments, class... More>
void start_reduction(const Launch& launch, const char* name, Kernel kernel, const Arguments& p,
                     Index parts, Index channels, double* sums, More... more) {
  double* const partial = launch.workspace<double>(parts * 2 * channels);
  start(launch, name, kernel, Patch<V>::blocks(parts, channels), p, partial, more...);
  sum_parts(launch, name, partial, parts, 2 * channels, sums);
}

}  // namespace
}  // namespace pcssl
