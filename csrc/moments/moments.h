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

struct Pairs {
  const float* z;  // (B, D)
  Index samples, features;
  std::uint64_t wanted;  // bit K - 1 for each order K; their results are in ascending order
  int order;             // the highest of them
  double* polynomials;   // (B, B, order): e_1 to e_order of every pair

  // From the sum of e_(r + 1) over all pairs.
  PCSSL_SHARED void write_mean(int r, double sum, float* means) const {
    if (wanted >> r & 1) means[place(r)] = static_cast<float>(sum * share(r));
  }
  // The loss's derivative by any pair's e_(r + 1).
  PCSSL_SHARED double weight(int r, const float* gradient) const {
    return wanted >> r & 1 ? gradient[place(r)] * share(r) : 0;
  }

  // How many wanted orders are at most r.
  PCSSL_SHARED int place(int r) const {
    int count = 0;
    for (int i = 0; i < r; ++i) count += wanted >> i & 1;
    return count;
  }
  // What one pair's e_(r + 1) weighs in the mean over pairs and tuples.
  PCSSL_SHARED double share(int r) const {
    double result = 1.0 / samples / samples;
    for (int i = 0; i <= r; ++i) result *= (i + 1.0) / (features - i);
    return result;
  }
};

struct MixedMoments : Pairs {
  float* means;  // one for each wanted order
};
void run(const MixedMoments&, const Launch&);

struct MixedMomentsGradient : Pairs {
  const float* gradient;  // at the means
  float* out;             // (B, D)
};
void run(const MixedMomentsGradient&, const Launch&);

// The forward pass without `gradient`, and the backward pass with it.
struct Invariance {
  const float *a, *b;  // (B, D)
  Index samples, features;
  const float* gradient;  // at the mean of the terms
  float* out;             // the (D) terms (1 - C_dd)^2, or the (2, B, D) gradients at a and b
};
void run(const Invariance&, const Launch&);

// A feature over the batch. column[b] is its raw value, or a vector of several features' values.
template <class Column>
class Feature {
 public:
  using Value = typename Column::Value;

  Feature() = default;
  PCSSL_SHARED Feature(Column column, Index samples) : column_(column), samples_(samples) {
    mean_ = average([&](Index b) { return column[b]; });
    const Value variance = average([&](Index b) { return centred(b) * centred(b); });
    inverse_deviation_ = 1 / Column::root(variance + kStandardizeEpsilon);
  }

  // Sample b, standardised (PointMoment's equation 3).
  PCSSL_SHARED Value operator[](Index b) const { return centred(b) * inverse_deviation_; }

  template <class Term>
  PCSSL_SHARED Value average(Term term) const {
    Value even{}, odd{};  // two chains hide the latency of each
    for (Index b = 1; b < samples_; b += 2) even += term(b - 1), odd += term(b);
    if (samples_ % 2) even += term(samples_ - 1);
    return (even + odd) / static_cast<double>(samples_);
  }

  // Carries gradient(b), taken at the standardised values, back to write(b, that at the raw ones).
  template <class Gradient, class Write>
  PCSSL_SHARED void pull_back(Gradient gradient, Write write) const {
    const Feature own = *this;  // a copy that the writes cannot touch
    const Value mean = average(gradient);
    const Value weighted = average([&](Index b) { return gradient(b) * own[b]; });
    for (Index b = 0; b < own.samples_; ++b) {
      write(b, own.inverse_deviation_ * (gradient(b) - mean - weighted * own[b]));
    }
  }

 private:
  PCSSL_SHARED Value centred(Index b) const { return column_[b] - mean_; }

  Column column_;
  Index samples_;
  Value mean_, inverse_deviation_;
};

// write(row, value) fills these features' place in a row of p.out.
template <class Column, class Write>
PCSSL_SHARED void invariance_of(const Invariance& p, const Feature<Column> a,
                                const Feature<Column> b, Write write) {
  const auto gap = 1 - a.average([&](Index i) { return a[i] * b[i]; });
  if (!p.gradient) return write(0, gap * gap);
  const Index samples = p.samples;
  const auto factor = gap * (-2.0 * *p.gradient / (samples * p.features));
  a.pull_back([&](Index i) { return factor * b[i]; }, write);
  b.pull_back([&](Index i) { return factor * a[i]; },
              [&](Index i, auto value) { write(samples + i, value); });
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

PCSSL_SHARED double slope_at(const double* coefficients, int order, double u) {
  double slope = coefficients[order - 1];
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
