// The two-layer edge block. Its second layer treats edges as rows, like the max-pooled layer.
//
// The CPU takes a few points at a time through both layers. CUDA writes the first layer's rows for
// a large piece of the edges, and leaves the second to torch and the pooled layer's kernels.
#pragma once

#include "dense/dense.h"
#include "edge_conv/edge_conv.h"

namespace pcssl {

// The edges that start at `count` points of each cloud, from `first` on: the neighbors are
// (B, count, k), while pq covers whole clouds. An edge's row is its activation, less `centre`.
struct EdgePiece {
  Edges edges;
  Index first, count;
  Activation activation;
  const float* centre;  // (C)
};

// CPU, on whole clouds.
struct EdgeMax {
  EdgePiece piece;
  Matrix w;  // (C, D)
  bool bfloat16;
  float* maxima;         // (B, N, D): of the rows times w, over each point's edges
  std::int32_t* argmax;  // (B, N, D)
  double* scatter;       // as ProductMax's
};
void run(const EdgeMax&, const Launch&);

// CPU, on whole clouds. The groups are the points.
struct EdgeMaxGradient {
  EdgePiece piece;
  RowGradient terms;
  double* weight_gradient;  // (D, C): the winners' share
  float* out;               // (B, N, 2C): the gated gradients, summed at each P_j and each Q_i
};
void run(const EdgeMaxGradient&, const Launch&);

// CUDA.
struct EdgeRows {
  EdgePiece piece;
  float* out;  // (B, count, k, C)
};
void run(const EdgeRows&, const Launch&);

// CUDA.
struct EdgeRowsGradient {
  EdgePiece piece;
  const float* gradient;  // (B, count, k, C), at the rows
  float* out;             // as EdgeMaxGradient's, but added to
};
void run(const EdgeRowsGradient&, const Launch&);

}  // namespace pcssl
