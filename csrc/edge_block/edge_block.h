// The two-layer edge block. Its second layer treats edges as rows, like the max-pooled layer.
//
// The CPU takes a few points at a time through both layers. CUDA writes the first layer's rows for
// a large piece of the edges, and leaves the second to torch and the pooled layer's kernels.
#pragma once

#include "edge_conv/edge_conv.h"
#include "matmul/matmul.h"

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
  double* scatter;  // (C + 1, C) or null: the sum of each row's outer product, then of the rows
};
void run(const EdgeMax&, const Launch&);

// CPU, on whole clouds. A row's gradient is row mixing + offset, plus what it has won.
struct EdgeMaxGradient {
  EdgePiece piece;
  const float* weight;         // (D, C)
  const float* gradient;       // (B, N, D), at the winners
  const std::int32_t* argmax;  // (B, N, D)
  Index outputs;
  const float *mixing, *offset;  // (C, C) and (C)
  bool bfloat16;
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
