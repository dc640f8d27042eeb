// The k nearest points of every point, without an N x N matrix.
#pragma once

#include <stdexcept>
#include <string>

#include "common/launch.h"

namespace pcssl {

// Up to this many channels, distances come from differences, which are exact at any offset.
// Wider clouds are centred and go through a matrix product.
constexpr Index kMostDirectChannels = 4;

constexpr Index kMostGpuNeighbors = 256;

inline void require_gpu_neighbors(Index k) {
  if (k <= kMostGpuNeighbors) return;
  throw std::length_error("on a GPU, k must be at most 256, not " + std::to_string(k));
}

// Left out of the centre, a point that is not finite spoils only its own distances.
template <class T>
PCSSL_SHARED T finite_or_zero(T value) {
  return value - value == 0 ? value : T{};
}

// Puts the point itself first, and fills the places that distances which are not finite left open.
PCSSL_SHARED void complete_row(Index* row, Index self, Index filled, Index k) {
  row[0] = self;
  for (Index point = 0; filled < k; ++point) {
    bool listed = false;
    for (Index i = 0; i < filled; ++i) listed |= row[i] == point;
    if (!listed) row[filled++] = point;
  }
}

struct Knn {
  const float* x;  // (B, N, C)
  Index clouds, points, channels, k;
  Index* neighbors;  // (B, N, k): the point itself, then nearest first, ties by lower index
};
void run(const Knn&, const Launch&);

// CUDA. The same, with wide clouds' products on tensor cores.
struct TwoPassKnn {
  Knn knn;
  bool rounded;  // whether those clouds may be rounded to float16 first
};
void run(const TwoPassKnn&, const Launch&);

}  // namespace pcssl
