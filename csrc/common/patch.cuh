// How CUDA kernels share out a matrix. A block works on a patch of it, kDown rows at a time, and
// each thread on V neighbouring channels.
#pragma once

#include <type_traits>

#include "common/device.cuh"

#define PCSSL_EACH(v, V) _Pragma("unroll") for (int v = 0; v < V; ++v)

namespace pcssl {

constexpr int kAcross = 16, kDown = kThreads / kAcross;

template <int V, class T = float>
struct alignas(V * sizeof(T)) Pack {
  T at[V];
  __device__ T& operator[](int v) { return at[v]; }
  __device__ T operator[](int v) const { return at[v]; }
};

template <int V, class T>
__device__ __forceinline__ Pack<V, T> load(const T* from) {
  return *reinterpret_cast<const Pack<V, T>*>(from);
}
template <int V, class T>
__device__ __forceinline__ void store(T* to, const Pack<V, T>& pack) {
  *reinterpret_cast<Pack<V, T>*>(to) = pack;
}

// Calls body(V): four channels a thread where every row of every matrix is aligned, else one.
template <class Body, class... T>
void with_pack_width(Body body, Index channels, const T*... matrices) {
  const bool aligned = (... && (reinterpret_cast<std::uintptr_t>(matrices) % (4 * sizeof(T)) == 0));
  if (aligned && channels % 4 == 0) return body(std::integral_constant<int, 4>{});
  body(std::integral_constant<int, 1>{});
}

// A thread's place. Blocks go through the channels first, then through the parts of the rows.
template <int V>
struct Patch {
  Index part, channel;
  int across, down;
  bool active;

  __device__ explicit Patch(Index channels)
      : across(threadIdx.x % kAcross), down(threadIdx.x / kAcross) {
    const auto strips = static_cast<unsigned>(ceil_div(channels, kAcross * V));
    part = blockIdx.x / strips;
    channel = (static_cast<Index>(blockIdx.x % strips) * kAcross + across) * V;
    active = channel < channels;
  }
  static Index blocks(Index parts, Index channels) {
    return parts * ceil_div(channels, kAcross * V);
  }
};

// Adds up the block's values of each channel in a fixed order, and calls emit(channel, total).
template <int V, class Emit>
__device__ void sum_down(const Patch<V>& patch, Index channels, const double (&values)[V],
                         Emit emit) {
  __shared__ double table[kDown][kAcross * V];
  PCSSL_EACH(v, V) table[patch.down][patch.across * V + v] = values[v];
  __syncthreads();
  const Index channel = patch.channel - patch.across * V + threadIdx.x;
  if (threadIdx.x < kAcross * V && channel < channels) {
    double total = 0;
    for (int row = 0; row < kDown; ++row) total += table[row][threadIdx.x];
    emit(channel, total);
  }
  __syncthreads();
}

}  // namespace pcssl
