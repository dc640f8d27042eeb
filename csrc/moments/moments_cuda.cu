// The tensors are small, so each kernel gives a thread one feature, one pair or one element.
#include "common/device.cuh"
#include "moments/moments.h"

namespace pcssl {
namespace {

struct Column {
  using Value = double;
  const float* first;
  Index stride;

  PCSSL_SHARED double operator[](Index b) const { return first[b * stride]; }
  static PCSSL_SHARED double root(double value) { return sqrt(value); }
};

struct Writer {
  float* first;
  Index stride;

  PCSSL_SHARED void operator()(Index row, double value) const {
    first[row * stride] = static_cast<float>(value);
  }
};

// Sample b's feature d goes to b * sample_stride + d * feature_stride.
__global__ void standardize_kernel(const float* z, Index samples, Index features,
                                   Index sample_stride, Index feature_stride, double* out) {
  const Index d = item_number();
  if (d >= features) return;
  const Feature<Column> feature({z + d, features}, samples);
  for (Index b = 0; b < samples; ++b) out[b * sample_stride + d * feature_stride] = feature[b];
}

// z is (D, B).
template <class Order>
__global__ void pairs_kernel(const MixedMoments p, Order order, const double* z) {
  const Index pair = item_number(), b = pair / p.samples, c = pair % p.samples;
  if (b >= p.samples) return;
  double e[Order::kCapacity] = {};
#pragma unroll 8
  for (Index d = 0; d < p.features; ++d)
    include_factor(e, order, z[d * p.samples + b] * z[d * p.samples + c]);
  for (int r = 0; r < order; ++r) p.polynomials[pair * order + r] = e[r];
}

// A block for each order.
__global__ void means_kernel(const MixedMoments p) {
  double sum = 0;
  for (Index pair = threadIdx.x; pair < p.samples * p.samples; pair += kThreads) {
    sum += p.polynomials[pair * p.order + blockIdx.x];
  }
  sum = block_reduce(sum, Sum{});
  if (threadIdx.x == 0) p.write_mean(blockIdx.x, sum, p.means);
}

__global__ void weights_kernel(const MixedMomentsGradient p, double* weights) {
  const int r = threadIdx.x;
  if (r < p.order) weights[r] = p.weight(r, p.gradient);
}

__global__ void coefficients_kernel(const MixedMomentsGradient p, const double* weights,
                                    double* coefficients) {
  const Index item = item_number();
  if (item >= p.samples * p.samples * p.order) return;
  const int m = static_cast<int>(item % p.order);
  coefficients[item] = slope_coefficient(p.polynomials + (item - m), weights, p.order, m);
}

// z and out are (B, D). Each pair counts twice, as (b, c) and as (c, b).
template <class Order>
__global__ void slopes_kernel(const MixedMomentsGradient p, Order order, const double* weights,
                              const double* coefficients, const double* z, double* out) {
  const Index item = item_number(), b = item / p.features, d = item % p.features;
  if (b >= p.samples) return;
  const double* const own = z + b * p.features;
  double sum = 0;
  for (Index c = 0; c < p.samples; ++c) {
    const double *other = z + c * p.features, *pair = coefficients + (b * p.samples + c) * order;
    sum += other[d] * (order > kHighestSafeOrder
                           ? checked_slope(pair, weights, order, own, other, p.features, d)
                           : slope_at(pair, order, own[d] * other[d]));
  }
  out[item] = 2 * sum;
}

__global__ void pull_back_kernel(const MixedMomentsGradient p, const double* gradient) {
  const Index d = item_number();
  if (d >= p.features) return;
  const auto at = [&](Index b) { return gradient[b * p.features + d]; };
  Feature<Column>({p.z + d, p.features}, p.samples).pull_back(at, Writer{p.out + d, p.features});
}

__global__ void invariance_kernel(const Invariance p) {
  const Index d = item_number();
  if (d >= p.features) return;
  const Feature<Column> a({p.a + d, p.features}, p.samples), b({p.b + d, p.features}, p.samples);
  invariance_of(p, a, b, Writer{p.out + d, p.features});
}

}  // namespace

void run(const MixedMoments& p, const Launch& launch) {
  double* const z = launch.workspace<double>(p.samples * p.features);
  start(launch, "mixed_moments", standardize_kernel, blocks_for(p.features), p.z, p.samples,
        p.features, 1, p.samples, z);
  with_order(p.order, [&](auto order) {
    start(launch, "mixed_moments", pairs_kernel<decltype(order)>, blocks_for(p.samples * p.samples),
          p, order, z);
  });
  start(launch, "mixed_moments", means_kernel, p.order, p);
}

void run(const MixedMomentsGradient& p, const Launch& launch) {
  const char* const name = "mixed_moments_gradient";
  const Index size = p.samples * p.features, terms = p.samples * p.samples * p.order;
  double *const z = launch.workspace<double>(size), *const gradient =
                                                        launch.workspace<double>(size);
  double* const coefficients = launch.workspace<double>(terms);
  start(launch, name, standardize_kernel, blocks_for(p.features), p.z, p.samples, p.features,
        p.features, 1, z);
  double* const weights = launch.workspace<double>(p.order);
  start(launch, name, weights_kernel, 1, p, weights);
  start(launch, name, coefficients_kernel, blocks_for(terms), p, weights, coefficients);
  with_order(p.order, [&](auto order) {
    start(launch, name, slopes_kernel<decltype(order)>, blocks_for(size), p, order, weights,
          coefficients, z, gradient);
  });
  start(launch, name, pull_back_kernel, blocks_for(p.features), p, gradient);
}

void run(const Invariance& p, const Launch& launch) {
  start(launch, "invariance", invariance_kernel, blocks_for(p.features), p);
}

}  // namespace pcssl
