// BatchNorm and LeakyReLU over the rows of a matrix: reduce, apply, and their backward halves.
//
// Sums leave a kernel in float64. On the way they are float32 sums of a few rows, taken round one
// of those rows, so that a large mean does not destroy the variance.
#pragma once

#include "common/launch.h"

namespace pcssl {

// One channel's normalisation and activation, or one vector of channels'.
template <class T>
struct Channel {
  T mean, scale, shift;  // scale is gamma / sigma, shift is beta
  float slope;

  PCSSL_SHARED T normalized(T y) const { return (y - mean) * scale + shift; }
  // Multiplies by the activation's derivative at y.
  PCSSL_SHARED T gated(T value, T y) const { return normalized(y) > 0 ? value : value * slope; }
  PCSSL_SHARED T activated(T y) const { return gated(normalized(y), y); }
};

// Normalisation and activation rise with y, or fall with it where gamma is negative.
template <class T>
PCSSL_SHARED T direction(T gamma) {
  return gamma < 0 ? T{} - 1 : T{} + 1;
}

// What reaches every row of a channel through the batch's mean and variance.
template <class T>
struct Correction {
  T constant, per_deviation;

  PCSSL_SHARED T at(T deviation) const { return constant + per_deviation * deviation; }
};

// The gradient at y, from the one at its activation.
template <class T>
PCSSL_SHARED T input_gradient(const Channel<T>& channel, const Correction<T>& correction, T y,
                              T gradient) {
  return channel.scale * channel.gated(gradient, y) - correction.at(y - channel.mean);
}

// Takes one row into the sums of GradientSums.
template <class T>
PCSSL_SHARED void add_gradient(const Channel<T>& channel, T y, T gradient, T& sum, T& weighted) {
  const T gated = channel.gated(gradient, y);
  sum += gated;
  weighted += gated * (y - channel.mean);
}

// Turns the sums of (y - pivot) and its square over `count` rows into those of y and its square.
PCSSL_SHARED void add_unshifted(double& sum, double& squares, double shifted_sum,
                                double shifted_squares, double pivot, double count) {
  sum += shifted_sum + count * pivot;
  squares += shifted_squares + pivot * (2 * shifted_sum + count * pivot);
}

struct Activation {
  const float* affine;  // (3, C): mean, scale, shift
  Index channels;
  float slope;

  // read(pointer) gives a scalar or a vector.
  template <class Read>
  PCSSL_SHARED auto channel(Index c, Read read) const {
    return Channel<decltype(read(affine))>{read(affine + c), read(affine + channels + c),
                                           read(affine + 2 * channels + c), slope};
  }
  template <class Read>
  PCSSL_SHARED auto correction(const float* corrections, Index c, Read read) const {
    return Correction<decltype(read(affine))>{read(corrections + c),
                                              read(corrections + channels + c)};
  }
};

// CUDA.
template <class T>
struct ColumnSums {
  const T* y;  // (M, C)
  Index rows, channels;
  double* sums;  // (2, C): of y, and of its square
};
template <class T>
void run(const ColumnSums<T>&, const Launch&);

// CUDA. Copies rows after any activation, less any centre. They may be parts of wider rows.
template <class From, class To>
struct CopyRows {
  const From* from;
  To* to;
  Index rows, from_stride, to_stride;
  Activation activation;  // its affine may be null
  const float* centre;    // (C) or null
};
template <class From, class To>
void run(const CopyRows<From, To>&, const Launch&);

struct Normalize {
  const float* y;  // (M, C)
  Index rows;
  Activation activation;
  float* out;  // (M, C)
};
void run(const Normalize&, const Launch&);

struct GradientSums {
  const float *y, *gradient;  // (M, C); the gradient is at the activation
  Index rows;
  Activation activation;
  double* sums;  // (2, C): of the gated gradient g, and of g (y - mean)
};
void run(const GradientSums&, const Launch&);

struct NormalizeGradient {
  const float *y, *gradient;  // (M, C)
  Index rows;
  Activation activation;
  const float* corrections;  // (2, C)
  float* out;                // (M, C)
};
void run(const NormalizeGradient&, const Launch&);

}  // namespace pcssl
