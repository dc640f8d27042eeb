// Pooling over the points of y = x w^T, after BatchNorm and the activation.
#pragma once

#include "dense/dense.h"

namespace pcssl {

// Everything that max and mean pooling and their backward reduction need, in one pass over y.
template <class T>
struct PoolOf {
  const T* y;  // (B, N, C)
  Index clouds, points;
  Activation activation;
  // (4, B, C): the y whose activation is largest; then the means, over points, of the activation,
  // of its derivative, and of that derivative times (y - mean)
  float* pooled;
  std::int32_t* argmax;  // (B, C)
};
using Pool = PoolOf<float>;
void run(const Pool&, const Launch&);
void run(const PoolOf<Rounded>&, const Launch&);  // CUDA

// CPU. The same for y = x weight^T, which is not stored.
struct DensePool {
  Rows x;
  Matrix weight;  // (C, K)
  bool bfloat16;
  Pool pool;  // without y
};
void run(const DensePool&, const Launch&);

// Pool's state for one channel, or for one vector of channels.
template <class T, class Integer>
struct Pooling {
  T best, sums[3];
  Integer point;

  PCSSL_SHARED void add(const Channel<T>& channel, T y, Integer at) {
    const T directed = direction(channel.scale) * y, derivative = channel.gated(T{} + 1, y);
    point = directed > best ? at : point;
    best = larger(best, directed);
    sums[0] += derivative * channel.normalized(y);
    sums[1] += derivative;
    sums[2] += derivative * (y - channel.mean);
  }
};

// CUDA.
template <class T>
struct PoolGradient {
  const T* y;             // (B, N, C)
  const float* gradient;  // (B, 2C): at the maxima, then at the means
  const std::int32_t* argmax;
  Index clouds, points;
  Activation activation;
  const float* corrections;  // (2, C)
  T* out;                    // (B, N, C)
};
template <class T>
void run(const PoolGradient<T>&, const Launch&);

// CUDA. Products with the sparse matrix G that holds `gradient` at each cloud's winning points.
struct WinnerGradient {
  const float* x;              // (B, N, K)
  const float* weight;         // (C, K)
  const float* gradient;       // (B, C)
  const std::int32_t* argmax;  // (B, C)
  Index clouds, points, depth, channels;
  const float* offset;     // (K)
  float* x_gradient;       // (B, N, K), to which G weight + offset is added
  float* weight_gradient;  // (C, K), to which G^T x is added
};
void run(const WinnerGradient&, const Launch&);

}  // namespace pcssl
