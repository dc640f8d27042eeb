// BatchNorm's arithmetic for each channel, between its reductions and their use. As torch calls it
// would be some forty tiny kernels a layer.
#pragma once

#include <cmath>

#include "common/launch.h"

namespace pcssl {

struct ChannelStatistics {
  double* values;  // (3, C): count, mean, biased variance. A frozen layer's count is 0
  const float* gamma;
  Index channels;
  double eps;

  PCSSL_SHARED double inverse_deviation(Index c) const {
    return 1 / ::sqrt(values[2 * channels + c] + eps);
  }
};

struct NormAffine {
  ChannelStatistics statistics;
  const double* totals;  // (3, C) or null: the count, and the sums of y and its square, to set them
  const float* beta;
  float* affine;  // (3, C), as Activation's

  PCSSL_SHARED void apply(Index c) const {
    const Index C = statistics.channels;
    double* const own = statistics.values + c;
    if (totals) {
      const double count = totals[c], mean = totals[C + c] / count;
      own[0] = count, own[C] = mean;
      own[2 * C] = larger(totals[2 * C + c] / count - mean * mean, 0.0);
    }
    affine[c] = static_cast<float>(own[C]);
    affine[C + c] = static_cast<float>(statistics.gamma[c] * statistics.inverse_deviation(c));
    affine[2 * C + c] = beta[c];
  }
};
void run(const NormAffine&, const Launch&);

struct NormCorrections {
  ChannelStatistics statistics;
  const double *own, *totals;  // (2, C): GradientSums of this process, and of the whole batch
  float* corrections;          // (2, C)
  float *gamma_gradient, *beta_gradient;

  PCSSL_SHARED void apply(Index c) const {
    const Index C = statistics.channels;
    const double inverse = statistics.inverse_deviation(c), count = statistics.values[c];
    const double share = statistics.gamma[c] * inverse / count;
    beta_gradient[c] = static_cast<float>(own[c]);
    gamma_gradient[c] = static_cast<float>(own[C + c] * inverse);
    corrections[c] = count ? static_cast<float>(share * totals[c]) : 0;
    corrections[C + c] = count ? static_cast<float>(share * totals[C + c] * inverse * inverse) : 0;
  }
};
void run(const NormCorrections&, const Launch&);

}  // namespace pcssl
