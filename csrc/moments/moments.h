// Mixed moments of standardised features without the D^K tensor, and the invariance term.
//
// With u_d = z_bd z_cd, the sum of the squared moments of order K over d1 < ... < dK is the mean,
// over pairs of samples (b, c), of the elementary symmetric polynomial e_K(u). Everything between
// the input and the result is float64: the tensors are small, and high orders cancel heavily.
#pragma once

#include <cmath>

#include "common/launch.h"

namespace pcssl {

constexpr int kHighestOrder = 64;
constexpr double kStandardizeEpsilon = 1e-5;

struct MixedMoments {
  const float* z;  // (B, D)
  Index samples, features;
  int order;
  double* polynomials;  // (B, B, order): e_1 to e_order of every pair
};
void run(const MixedMoments&, const Launch&);

struct MixedMomentsGradient {
  const float* z;
  Index samples, features;
  int order;
  const double* polynomials;
  const double* weights;  // (order): the loss's derivative by any pair's e_1 to e_order
  float* out;             // (B, D)
};
void run(const MixedMomentsGradient&, const Launch&);

struct Invariance {
  const float *a, *b;  // (B, D)
  Index samples, features;
  float* terms;                    // (D): (1 - C_dd)^2
  float *a_gradient, *b_gradient;  // (B, D): of the mean of the terms
};
void run(const Invariance&, const Launch&);

// One feature over the batch.
class Feature {
 public:
  PCSSL_SHARED Feature(const float* first, Index samples, Index stride)
      : first_(first), stride_(stride) {
    double sum = 0, squares = 0;
    for (Index b = 0; b < samples; ++b) sum += first[b * stride];
    mean_ = sum / samples;
    for (Index b = 0; b < samples; ++b) {
      squares += (first[b * stride] - mean_) * (first[b * stride] - mean_);
    }
    inverse_deviation_ = 1 / sqrt(squares / samples + kStandardizeEpsilon);
  }

  // Sample b, standardised (PointMoment's equation 3).
  PCSSL_SHARED double operator[](Index b) const {
    return (first_[b * stride_] - mean_) * inverse_deviation_;
  }

  // Carries gradient(b), taken at the standardised values, back to the raw ones.
  template <class Gradient>
  PCSSL_SHARED void pull_back(Index samples, Gradient gradient, float* out) const {
    double sum = 0, weighted = 0;
    for (Index b = 0; b < samples; ++b) sum += gradient(b), weighted += gradient(b) * (*this)[b];
    for (Index b = 0; b < samples; ++b) {
      const double centred = gradient(b) - (sum + weighted * (*this)[b]) / samples;
      out[b * stride_] = static_cast<float>(inverse_deviation_ * centred);
    }
  }

 private:
  const float* first_;
  Index stride_;
  double mean_, inverse_deviation_;
};

PCSSL_SHARED void invariance_of_feature(const Invariance& p, Index d) {
  const Feature a(p.a + d, p.samples, p.features), b(p.b + d, p.samples, p.features);
  double products = 0;
  for (Index i = 0; i < p.samples; ++i) products += a[i] * b[i];
  const double gap = 1 - products / p.samples, factor = -2 * gap / (p.samples * p.features);
  p.terms[d] = static_cast<float>(gap * gap);
  a.pull_back(p.samples, [&](Index i) { return factor * b[i]; }, p.a_gradient + d);
  b.pull_back(p.samples, [&](Index i) { return factor * a[i]; }, p.b_gradient + d);
}

// An order that the compiler knows, so that its loops unroll, and one that it does not.
template <int Value>
struct FixedOrder {
  static constexpr int kCapacity = Value;
  PCSSL_SHARED constexpr operator int() const { return Value; }
};
struct AnyOrder {
  static constexpr int kCapacity = kHighestOrder;
  int value;
  PCSSL_SHARED operator int() const { return value; }
};

template <class Body>
void with_order(int order, Body body) {
  switch (order) {
    case 2:
      return body(FixedOrder<2>{});
    case 3:
      return body(FixedOrder<3>{});
    case 4:
      return body(FixedOrder<4>{});
    case 5:
      return body(FixedOrder<5>{});
    default:
      return body(AnyOrder{order});
  }
}

// Takes one more u into e_1 to e_order. Unlike Newton's identities, this does not cancel.
template <class T, class Order>
PCSSL_SHARED void include_factor(T* e, Order order, T u) {
  for (int r = order - 1; r > 0; --r) e[r] += u * e[r - 1];
  e[0] += u;
}

// The derivative of sum_r weights_r e_r by one u_d is sum_m coefficients_m (-u_d)^m, because
// e_r without u_d is e_r - u_d (e_(r-1) without u_d).
PCSSL_SHARED double slope_coefficient(const double* e, const double* weights, int order, int m) {
  double coefficient = weights[m];
  for (int r = m + 1; r < order; ++r) coefficient += weights[r] * e[r - 1 - m];
  return coefficient;
}

template <class T, class Order>
PCSSL_SHARED T slope_at(const double* coefficients, Order order, T u) {
  T slope = coefficients[order - 1] - T{};
  for (int m = order - 2; m >= 0; --m) slope = coefficients[m] - u * slope;
  return slope;
}

// Above this order, taking out a large u_d can cancel even in float64.
constexpr int kHighestSafeOrder = 5;

// slope_at for feature d of the rows b and c, recomputed without u_d where it has cancelled.
PCSSL_SHARED double checked_slope(const double* coefficients, const double* weights, int order,
                                  const double* b, const double* c, Index features, Index d) {
  const double u = b[d] * c[d], slope = slope_at(coefficients, order, u);
  double magnitude = 0;
  for (int m = order - 1; m >= 0; --m) magnitude = fabs(coefficients[m]) + fabs(u) * magnitude;
  if (!(magnitude > 1e7 * fabs(slope))) return slope;
  double e[kHighestOrder] = {};
  for (Index other = 0; other < features; ++other) {
    if (other != d) include_factor(e, order, b[other] * c[other]);
  }
  return slope_coefficient(e, weights, order, 0);
}

}  // namespace pcssl
