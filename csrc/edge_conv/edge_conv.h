// EdgeConv without a per-edge tensor. The edge from point i to its neighbour j has the value
// y = P_j + Q_i, where P and Q are two linear maps of the points.
#pragma once

#include "norm/norm.h"

namespace pcssl {

constexpr Index kMostEdgeNeighbors = 256;  // a winner's slot is one byte

struct Edges {
  const float* pq;         // (B, N, 2C): P, then Q
  const Index* neighbors;  // (B, N, k)
  Index clouds, points, channels, k;
};

struct EdgeReduce {
  Edges edges;
  const float* gamma;   // (C)
  float* winners;       // (B, N, C) or null: the y whose activation is largest
  std::uint8_t* slots;  // (B, N, C), with the winners: the first neighbour that has it
  double* sums;         // (2, C): of y and of its square, over all edges
};
void run(const EdgeReduce&, const Launch&);

// CPU. The layer's output in one pass, where the statistics are known and no gradient follows.
struct EdgeActivate {
  Edges edges;
  Activation activation;
  float* out;  // (B, N, C)
};
void run(const EdgeActivate&, const Launch&);

struct EdgeGradient {
  Edges edges;
  const float *winners, *gradient;  // (B, N, C); the gradient is at the layer's output
  const std::uint8_t* slots;
  Activation activation;
  const float* corrections;  // (2, C)
  float* out;                // (B, N, 2C): the gradients at P and Q
};
void run(const EdgeGradient&, const Launch&);

}  // namespace pcssl
