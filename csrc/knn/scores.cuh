// The scores of a warp's 16 queries against 32 points, a step: the higher, the nearer.
//
// Quad g has queries g and g + 8, and its lane t has points 8t to 8t + 7 of the step. Beyond a
// cloud's last point the scores are NaN. Each form packs the clouds first, to suit its loads.
#pragma once

#include <cfloat>

#include "common/tensor_core.cuh"
#include "knn/frame.cuh"

namespace pcssl {
namespace {

constexpr int kWarpQueries = 2 * kQuads, kLanePoints = 8, kStep = kQuad * kLanePoints;
using StepScores = float[2][kLanePoints];

struct Coordinates {
  float* values;  // (B, steps, C, kStep)
  Index steps;
  int channels;

  __device__ float* of(Index cloud, Index point) const {
    return values + (cloud * steps + point / kStep) * channels * kStep + point % kStep;
  }
};

__global__ void pack_coordinates_kernel(const Knn p, const Coordinates packed) {
  const Index padded = packed.steps * kStep;
  const Index cloud = item_number() / padded, point = item_number() % padded;
  for (int c = 0; c < p.channels && cloud < p.clouds; ++c) {
    packed.of(cloud, point)[c * kStep] =
        point < p.points ? p.x[(cloud * p.points + point) * p.channels + c] : NAN;
  }
}

// Minus the squared distance.
class DifferenceScores {
 public:
  using Packed = Coordinates;
  static constexpr int kRegisters = 0;

  static Packed pack(const Knn& p, const Launch& launch) {
    const Index steps = ceil_div(p.points, kStep), padded = p.clouds * steps * kStep;
    const Packed packed{launch.workspace<float>(padded * p.channels), steps,
                        static_cast<int>(p.channels)};
    start(launch, "knn", pack_coordinates_kernel, blocks_for(padded), p, packed);
    return packed;
  }

  __device__ DifferenceScores(const Packed& packed, Index cloud, int query)
      : points_(packed.of(cloud, quad_lane() * kLanePoints)), channels_(packed.channels) {
    PCSSL_EACH(row, 2) PCSSL_EACH(c, kMostDirectChannels) {
      queries_[row][c] = c < channels_ ? packed.of(cloud, query + row * kQuads)[c * kStep] : 0;
    }
  }

  __device__ __forceinline__ void score(int step, StepScores& scores) const {
    const float* const points = points_ + Index{step} * (channels_ * kStep);
    PCSSL_EACH(row, 2) PCSSL_EACH(i, kLanePoints) scores[row][i] = 0;
    PCSSL_EACH(c, kMostDirectChannels) {
      if (c >= channels_) break;
      const Pack<4> own[2] = {load<4>(points + c * kStep), load<4>(points + c * kStep + 4)};
      PCSSL_EACH(row, 2) PCSSL_EACH(i, kLanePoints) {
        const float difference = own[i / 4][i % 4] - queries_[row][c];
        scores[row][i] = fmaf(-difference, difference, scores[row][i]);
      }
    }
  }

 private:
  const float* points_;
  int channels_;
  float queries_[2][kMostDirectChannels];
};

// Wide clouds, centred and scaled to float16's range. A value is one float16, or the sum of two
// limbs, which carry 22 bits.
struct Limbs {
  Terms* terms;    // (B, steps, blocks of kQuadTerms channels, limbs, kStep places, kQuad)
  float* offsets;  // (B, steps, kStep): minus half the squared length
  Index steps;
  int blocks, limbs;

  static constexpr int kPerLimb = kStep * kQuad;

  // The places are in the order that leaves each lane the sums of consecutive points.
  __device__ Terms* of(Index cloud, Index point) const {
    const int within = static_cast<int>(point % kStep);
    const int place = within % kLanePoints / 2 * kQuads + within / kLanePoints * 2 + within % 2;
    return terms + (cloud * steps + point / kStep) * blocks * limbs * kPerLimb + place * kQuad +
           quad_lane();
  }
};

// A quad takes a point.
template <int V>
__global__ void pack_limbs_kernel(const Knn p, const Frame frame, const Limbs packed) {
  const Index padded = packed.steps * kStep, number = item_number() / kQuad;
  const Index cloud = number / padded, point = number % padded;
  if (cloud >= p.clouds) return;
  float extent = 1e-30f;
  for (int strip = 0; strip < frame.strips; ++strip)
    extent = larger(extent, frame.extents[cloud * frame.strips + strip]);
  // No point is more than twice the extent from the centre, and float16 ends at 2^16.
  const float scale = ldexpf(1, 13 - ilogbf(smaller(extent, FLT_MAX)));
  const float* const x = p.x + (cloud * p.points + smaller(point, p.points - 1)) * p.channels;
  Terms* const out = packed.of(cloud, point);
  float squares = 0;
#pragma unroll 2
  for (int block = 0; block < packed.blocks; ++block) {
    Terms high, low;
    PCSSL_EACH(pack, kLaneTerms / V) {
      const int c = block * kQuadTerms + quad_lane() * kLaneTerms + pack * V;
      Pack<V> values{}, centre{};
      if (c < p.channels)
        values = load<V>(x + c), centre = load<V>(frame.centres + cloud * p.channels + c);
      PCSSL_EACH(v, V) {
        const float value = (values[v] - centre[v]) * scale;
        const __half most = __float2half_rn(value);
        const float kept = packed.limbs == 1 ? __half2float(most) : value;
        squares += kept * kept;
        set_term(high, pack * V + v, __half_as_ushort(most));
        set_term(low, pack * V + v, __half_as_ushort(__float2half_rn(value - __half2float(most))));
      }
    }
    out[block * packed.limbs * Limbs::kPerLimb] = high;
    if (packed.limbs == 2) out[(2 * block + 1) * Limbs::kPerLimb] = low;
  }
  squares = quad_reduce(squares, Sum{});
  if (quad_lane() == 0) packed.offsets[number] = point < p.points ? -0.5f * squares : NAN;
}

// x_i.x_j - |x_j|^2 / 2. The queries' terms stay in registers, or with `Wider` come `Blocks` blocks
// at a time.
template <int Blocks, int LimbCount, bool Wider>
class ProductScores {
 public:
  using Packed = Limbs;
  static constexpr int kRegisters = 12 * Blocks * LimbCount + 16 * (LimbCount - 1) + 32 * Wider;

  static Packed pack(const Knn& p, const Launch& launch) {
    const Index steps = ceil_div(p.points, kStep), padded = p.clouds * steps * kStep;
    const Index blocks = round_up(ceil_div(p.channels, kQuadTerms), Blocks);
    const Packed packed{launch.workspace<Terms>(padded * blocks * LimbCount * kQuad),
                        launch.workspace<float>(padded), steps, static_cast<int>(blocks),
                        LimbCount};
    const auto begin = [&](auto width) {
      constexpr int V = decltype(width)::value;
      const Frame frame = find_frame<V>(p, launch);
      start(launch, "knn", pack_limbs_kernel<V>, blocks_for(padded * kQuad), p, frame, packed);
    };
    with_pack_width(begin, p.channels, p.x);
    return packed;
  }

  __device__ ProductScores(const Packed& packed, Index cloud, int query)
      : points_(packed.of(cloud, 0) + quad_number() * kQuad),
        offsets_(packed.offsets + cloud * packed.steps * kStep + quad_lane() * kLanePoints),
        own_{packed.of(cloud, query), packed.of(cloud, query + kQuads)},
        blocks_(packed.blocks) {
    load_queries(0);
  }

  __device__ __forceinline__ void score(int step, StepScores& scores) {
    const float* const own = offsets_ + Index{step} * kStep;
    const Pack<4> offsets[2] = {load<4>(own), load<4>(own + 4)};
    // The low limbs' products have sums of their own, which the tensor cores do not truncate.
    float sums[kLanePoints / 2][4], small[kLanePoints / 2][4] = {};
    PCSSL_EACH(row, 2) PCSSL_EACH(i, kLanePoints) {
      sums[i / 2][2 * row + i % 2] = offsets[i / 4][i % 4];
    }
    const int blocks = Wider ? blocks_ : Blocks;
    const Terms* points = points_ + Index{step} * (blocks * kPerBlock);
#pragma unroll 1
    for (int first = 0; first < blocks; first += Blocks, points += Blocks * kPerBlock) {
      if (Wider) load_queries(first);
      PCSSL_EACH(block, Blocks) PCSSL_EACH(pair, kLanePoints / 2) {
        // Keeps the compiler from loading so far ahead that registers spill.
        if (pair == 0 && block % 2 == 0) __syncwarp();
        const Terms* const column = points + block * kPerBlock + pair * kWarp;
        const Terms high = column[0];
        multiply<Format::kFloat16>(sums[pair], queries_[block][0], high);
        if constexpr (LimbCount == 2) {
          const Terms low = column[Limbs::kPerLimb];
          multiply<Format::kFloat16>(small[pair], queries_[block][1], high);
          multiply<Format::kFloat16>(small[pair], queries_[block][0], low);
        }
      }
    }
    PCSSL_EACH(row, 2) PCSSL_EACH(i, kLanePoints) {
      scores[row][i] = sums[i / 2][2 * row + i % 2];
      if constexpr (LimbCount == 2) scores[row][i] += small[i / 2][2 * row + i % 2];
    }
  }

 private:
  static constexpr int kPerBlock = LimbCount * Limbs::kPerLimb;

  __device__ __forceinline__ void load_queries(int first) {
    PCSSL_EACH(block, Blocks) PCSSL_EACH(limb, LimbCount) PCSSL_EACH(row, 2) {
      queries_[block][limb][row] = own_[row][(first + block) * kPerBlock + limb * Limbs::kPerLimb];
    }
  }

  const Terms* points_;
  const float* offsets_;
  const Terms* own_[2];
  int blocks_;
  Terms queries_[Blocks][LimbCount][2];
};

}  // namespace
}  // namespace pcssl
