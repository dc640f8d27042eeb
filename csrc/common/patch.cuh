// How CUDA kernels share out a matrix. A block works on a patch of it, kDown rows at a time, and
// each thread on V neighbouring channels.
#pragma once

#include <cuda_bf16.h>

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

__device__ __forceinline__ float widened(float value) { return value; }
__device__ __forceinline__ float widened(Rounded value) {
  return __uint_as_float(std::uint32_t{value.bits} << 16);
}
__device__ __forceinline__ void round_into(float& to, float value) { to = value; }
__device__ __forceinline__ void round_into(Rounded& to, float value) {
  to.bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

// The same for a matrix that may be stored in bfloat16.
template <int V, class T>
__device__ __forceinline__ Pack<V> load_floats(const T* from) {
  const Pack<V, T> stored = load<V>(from);
  Pack<V> pack;
  PCSSL_EACH(v, V) pack[v] = widened(stored.at[v]);
  return pack;
}
template <int V, class T>
__device__ __forceinline__ void store_floats(T* to, const Pack<V>& pack) {
  Pack<V, T> stored;
  PCSSL_EACH(v, V) round_into(stored[v], pack[v]);
  store(to, stored);
}

// Whether every row of every matrix can be read four channels at a time.
template <class... T>
bool holds_packs(Index channels, const T*... matrices) {
  return channels % 4 == 0 &&
         (... && (reinterpret_cast<std::uintptr_t>(matrices) % (4 * sizeof(T)) == 0));
}

// Calls body(V): four channels a thread where possible, else one.
template <class Body, class... T>
void with_pack_width(Body body, Index channels, const T*... matrices) {
  if (holds_packs(channels, matrices...)) return body(std::integral_constant<int, 4>{});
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

// Calls use(row, read(row)) for every Stride-th row. Several are read before any is used, so that
// the loads overlap even where `use` stores.
template <int Batch = 4, int Stride = kDown, class Row, class Read, class Use>
__device__ __forceinline__ void for_rows(Row row, Row end, Read read, Use use) {
  for (; row + (Batch - 1) * Stride < end; row += Batch * Stride) {
    decltype(read(row)) values[Batch];
    PCSSL_EACH(i, Batch) values[i] = read(row + i * Stride);
    PCSSL_EACH(i, Batch) use(row + i * Stride, values[i]);
  }
  for (; row < end; row += Stride) use(row, read(row));
}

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
