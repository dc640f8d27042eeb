// Features in the lanes of vectors, for the CPU's kernels.
#pragma once

#include "common/parallel.h"
#include "common/simd.h"
#include "moments/moments.h"

namespace pcssl {

constexpr Index kWidth = kLanes / 2;  // doubles in a vector

// Up to kWidth neighbouring features of (B, D) matrices.
struct Columns {
  using Singles = float __attribute__((vector_size(4 * kWidth)));
  Index samples, features, first;

  // A copy side by side in `room`, since rows of a matrix compete for cache sets.
  struct Copy {
    using Value = Doubles;
    const Doubles* room;
    PCSSL_INLINE Doubles operator[](Index b) const { return room[b]; }
    static PCSSL_INLINE Doubles root(Doubles values) { return square_root(values); }
  };

  // Lanes past the last feature are zero, which stays zero when standardised.
  Feature<Copy> read(const float* z, Doubles* room) const {
    const Index stride = features, count = features - first;
    z += first;
    for (Doubles *to = room, *end = room + samples; to < end; ++to, z += stride) {
#if defined(PCSSL_AVX512)
      *to = _mm512_cvtps_pd(load<Singles>(z, count));  // GCC 12 would convert each half
#elif defined(PCSSL_AVX2)
      *to = _mm256_cvtps_pd(load<Singles>(z, count));
#else
      *to = __builtin_convertvector(load<Singles>(z, count), Doubles);
#endif
    }
    return {{room}, samples};
  }

  // Returns write(row, values).
  auto writer(float* out) const {
    return [to = out + first, stride = features, count = features - first](
               Index row, Doubles values) PCSSL_LAMBDA {
      store(to + row * stride, __builtin_convertvector(values, Singles), count);
    };
  }
};

// Runs body(begin, end) over the features, in long runs of whole `unit`s: threads that write beside
// each other in every row slow each other down.
template <class Body>
void share_features(const Launch& launch, Index features, Index unit, Body body) {
  const Index each = ceil_div(features, 2 * launch.threads);
  parallel_ranges(launch, features, round_up(larger<Index>(each, 64), unit), body);
}

// All of z standardised, in rows of whole vectors that do not compete for a cache set.
class Standardized {
 public:
  // Without a launch, this thread does it all.
  Standardized(const Pairs& p, const Launch* launch) : stride(round_up(p.features, 8) | 8) {
    thread_local Scratch<double> scratch;
    data_ = scratch.reserve(p.samples * stride);
    const auto fill = [&p, data = data_, step = stride, samples = p.samples](Index begin,
                                                                             Index end) {
      thread_local Scratch<Doubles> room;
      for (Index d = begin; d < end; d += kWidth) {
        const Feature feature = Columns{samples, p.features, d}.read(p.z, room.reserve(samples));
        for (Index b = 0; b < samples; ++b)
          *reinterpret_cast<Doubles*>(data + b * step + d) = feature[b];
      }
    };
    launch ? share_features(*launch, p.features, 8, fill) : fill(0, p.features);
  }
  const double* operator[](Index b) const { return data_ + b * stride; }

  const Index stride;

 private:
  double* data_;
};

}  // namespace pcssl
