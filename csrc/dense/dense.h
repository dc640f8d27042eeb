// The pointwise layers on the CPU. Each kernel takes a block of rows from its input to its results
// while the block is in cache. On CUDA, Python composes the same from simpler kernels.
#pragma once

#include <vector>

#include "matmul/matmul.h"
#include "norm/norm.h"

namespace pcssl {

// A layer's input x: its parts side by side, after any activation, less any centre. So the layer
// before need not store its activations.
struct Rows {
  struct Part {
    const float* data;  // (count, width)
    float* gradient;    // at x, or null
    Index width;
  };
  std::vector<Part> parts;
  Index count, width;
  Activation activation;  // its affine may be null
  const float* centre;    // (width) or null
  double* gradient_sums;  // (2, width) or null: GradientSums for the layer before
};

// y = x weight^T, plus any offset of the row's cloud.
struct Dense {
  Rows x;
  Matrix weight;         // (C, K)
  const float* offsets;  // (B, C) or null
  Index points;
  bool bfloat16;
  float* y;      // (M, C)
  double* sums;  // (2, C) or null: of y, and of its square
};
void run(const Dense&, const Launch&);

// What the gradient at y follows from.
struct Upstream {
  // (M, C): at the activation, or at y itself if y is null. With argmax, as PoolGradient's.
  const float* gradient;
  const float* y;  // (M, C)
  Activation activation;
  const float* corrections;    // (2, C)
  const std::int32_t* argmax;  // (B, C) or null
  Index points;
};

struct DenseGradient {
  Rows x;
  Matrix weight;  // (C, K)
  Upstream upstream;
  bool bfloat16;
  float* weight_gradient;   // (C, K)
  double* offset_gradient;  // (B, C) or null
  Index points;
};
void run(const DenseGradient&, const Launch&);

// The largest entry of each column of x w, per cloud, without storing the product.
struct ProductMax {
  Rows x;
  Matrix w;  // (K, C)
  Index points;
  bool bfloat16;
  float* maxima;         // (B, C)
  std::int32_t* argmax;  // (B, C), the first point that reaches it
  double* scatter;  // (K + 1, K) or null: the sum of each row's outer product, then of the rows
};
void run(const ProductMax&, const Launch&);

// A row's gradient after a maximum: row mixing + offset, plus `direct` times the weights it has
// won.
struct RowGradient {
  const float* weight;           // (C, K)
  const float* direct;           // (groups, C)
  const std::int32_t* argmax;    // (groups, C)
  const float *mixing, *offset;  // (K, K) and (K)
  Index outputs;
  bool bfloat16;
};

struct ProductMaxGradient {
  Rows x;
  Index points;
  RowGradient terms;
  float* weight_gradient;  // (C, K): the winners' share is added
};
void run(const ProductMaxGradient&, const Launch&);

}  // namespace pcssl
