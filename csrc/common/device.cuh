// Launching CUDA kernels, and what a block's threads do together.
//
// tests/emulator runs these sources without a GPU. So kernels use one-dimensional grids, and
// collectives that every lane of a warp takes part in.
#pragma once

#include <cuda_pipeline.h>
#include <cuda_runtime.h>

#include <cmath>
#include <stdexcept>
#include <string>

#include "common/launch.h"

namespace pcssl {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFu;
constexpr int kThreads = 256;  // of a block, unless its kernel says otherwise

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA failed in pcssl's ") + action + ": " +
                           cudaGetErrorString(status));
}

struct Gpu {
  int multiprocessors, shared_bytes;  // the most that a block can have

  explicit Gpu(const Launch& launch) {
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, launch.device),
          "device query");
    check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                 launch.device),
          "device query");
  }

  // What is left for shared_memory() beside a kernel's own small tables.
  Index spare_bytes() const { return shared_bytes - (10 << 10); }
};

struct Grid {
  Index blocks, shared_bytes;

  Grid(Index count, Index bytes = 0) : blocks(count), shared_bytes(bytes) {}
};

// The block's Grid::shared_bytes.
template <class T>
__device__ __forceinline__ T* shared_memory() {
#ifdef __CUDACC__
  extern __shared__ __align__(128) char bytes[];
  return reinterpret_cast<T*>(bytes);
#else
  return static_cast<T*>(emulator::shared_memory.get());
#endif
}

// Queues a kernel on the caller's device and stream. Nothing here waits for the device.
template <int Threads = kThreads, class... Parameters, class... Arguments>
void start(const Launch& launch, const char* name, void (*kernel)(Parameters...), Grid grid,
           Arguments... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX)
    throw std::length_error(std::string(name) + ": the input is too large");
  // This module's runtime is not torch's, and autograd's threads may have no context yet.
  check(cudaSetDevice(launch.device), name);
#ifdef __CUDACC__
  if (grid.shared_bytes) {
    // Always the same limit, so that threads which launch other sizes cannot undo it.
    const auto most = static_cast<int>(Gpu(launch).spare_bytes());
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), name);
  }
  const auto stream = reinterpret_cast<cudaStream_t>(launch.stream);
  kernel<<<static_cast<unsigned>(grid.blocks), Threads, grid.shared_bytes, stream>>>(arguments...);
#else
  emulator::run_grid(name, grid.blocks, Threads, [=] { kernel(arguments...); }, grid.shared_bytes);
#endif
  check(cudaGetLastError(), name);
}

// For kernels that give each thread one of `count` items.
inline Index blocks_for(Index count) { return ceil_div(count, kThreads); }
__device__ __forceinline__ Index item_number() {
  return static_cast<Index>(blockIdx.x) * kThreads + threadIdx.x;
}

__device__ __forceinline__ int lane_number() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int warp_number() { return threadIdx.x / kWarp; }

__device__ __forceinline__ Index nearest_valid(Index index, Index bound) {
  return larger<Index>(0, smaller(index, bound - 1));
}

// A kernel cannot raise, so it carries on with a valid index and leaves word for the host.
__device__ __forceinline__ Index clamped(Index index, Index bound, std::int32_t* bad_index) {
  if (index < 0 || index >= bound) atomicOr(bad_index, 1);
  return nearest_valid(index, bound);
}

// Combines the values of the lanes whose numbers differ only in the bits from `least` to below
// `most`. All of them get the same result.
template <class T, class Combine>
__device__ __forceinline__ T lane_reduce(T value, int least, int most, Combine combine) {
  for (int distance = least; distance < most; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Largest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return larger(a, b);
  }
};
struct Smallest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return smaller(a, b);
  }
};

// Every thread gets the same result, combined in a fixed order.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[kThreads / kWarp];
  value = lane_reduce(value, 1, kWarp, combine);
  if (lane_number() == 0) of_warp[warp_number()] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}

struct Scanned {
  int before, total;  // the sums over the lower threads, and over all
};

template <int Threads = kThreads>
__device__ Scanned block_scan(int value) {
  __shared__ int of_warp[Threads / kWarp];
  int inclusive = value;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int lower = __shfl_up_sync(kAllLanes, inclusive, distance);
    if (lane_number() >= distance) inclusive += lower;
  }
  if (lane_number() == kWarp - 1) of_warp[warp_number()] = inclusive;
  __syncthreads();
  Scanned result{inclusive - value, 0};
  for (int warp = 0; warp < Threads / kWarp; ++warp) {
    result.before += warp < warp_number() ? of_warp[warp] : 0;
    result.total += of_warp[warp];
  }
  __syncthreads();
  return result;
}

}  // namespace pcssl
