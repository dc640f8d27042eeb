// CUDA, from sm_80 on. The layers of the standard widths on tensor cores, each in one pass through
// memory, where a library's product with kernels round it would make three or four. A factor is
// rounded to bfloat16, or split into kExactLimbs of them, which lose nothing of a float32.
#pragma once

#include "norm/norm.h"

namespace pcssl {

constexpr int kExactLimbs = 3;
constexpr int kNarrowInputs = 64;

struct NarrowLayer {
  const float* x;  // (M, kNarrowInputs), before the activation
  Index rows;
  Activation activation;  // its affine may be null
  const float* weight;    // (C, kNarrowInputs), with C = 64, 128 or, if rounded, 256
  Index outputs;
  bool rounded;
};

struct NarrowDense {
  NarrowLayer layer;
  float* y;      // (M, C)
  double* sums;  // (2, C) or null: of y, and of its square
};
void run(const NarrowDense&, const Launch&);

struct NarrowGradient {
  NarrowLayer layer;
  const float *gradient, *y;  // (M, C): the gradient is at y's activation, or at y if that is null
  Activation activation;
  const float* corrections;  // (2, C), with y
  float* weight_gradient;    // (C, kNarrowInputs)
  float* x_gradient;         // (M, kNarrowInputs), at the activation of x
  double* sums;              // (2, kNarrowInputs) or null: GradientSums for the layer before
};
void run(const NarrowGradient&, const Launch&);

constexpr int kSearchedInputs = 128;

struct SplitRows {
  const float* x;  // (M, kSearchedInputs)
  Index rows;
  Rounded* limbs;  // (M, kExactLimbs, kSearchedInputs)
};
void run(const SplitRows&, const Launch&);

// The largest entry of each column of x weight^T, per cloud, without storing the product.
struct RoundedMax {
  const Rounded* x;       // (B, N, limbs, kSearchedInputs)
  const Rounded* weight;  // (C, limbs, kSearchedInputs)
  Index limbs;            // 1 or kExactLimbs
  Index clouds, points, outputs;
  float* maxima;         // (B, C): NaN for a cloud that is not finite
  std::int32_t* argmax;  // (B, C), the first point that reaches it
};
void run(const RoundedMax&, const Launch&);

}  // namespace pcssl
