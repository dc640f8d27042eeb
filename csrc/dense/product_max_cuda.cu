// A warp keeps some channels' weights in registers, and a cloud's points pass through shared
// memory.
#include "common/tensor_core.cuh"
#include "dense/rounded.h"

namespace pcssl {
namespace {

constexpr int kBlocks = kSearchedInputs / kQuadTerms;

__global__ void split_kernel(const SplitRows p) {
  const Index at = 4 * item_number(), row = at / kSearchedInputs;
  if (row >= p.rows) return;
  store_limbs<kExactLimbs>(p.limbs + at + row * (kExactLimbs - 1) * kSearchedInputs,
                           kSearchedInputs, load<4>(p.x + at));
}

template <int Limbs>
struct Tile {
  static constexpr int kPairs = Limbs == 1 ? 2 : 1;  // of a lane's channels
  static constexpr int kWarpChannels = 2 * kPairs * kQuads;
  static constexpr int kChannels = kWarpChannels * kThreads / kWarp;
  static constexpr int kPoints = 32 * kPairs, kRowTerms = Limbs * kBlocks * kQuad;

  // The padding puts two neighbouring quads' terms on different banks.
  Terms rows[kPoints][kRowTerms + kQuad];

  __device__ static int place(int limb, int block) {
    return (limb * kBlocks + block) * kQuad + quad_lane();
  }

  // Beyond the cloud the last point repeats, which changes no maximum.
  __device__ __forceinline__ void fetch(const Terms* x, int first, int points) {
    PCSSL_EACH(i, kPoints * kRowTerms / kThreads) {
      const unsigned item = i * kThreads + threadIdx.x;
      const int row = item / kRowTerms, column = item % kRowTerms;
      const Index point = smaller(first + row, points - 1);
      __pipeline_memcpy_async(&rows[row][column], x + point * kRowTerms + column, sizeof(Terms));
    }
    __pipeline_commit();
  }
};

struct Leader {
  float value = -INFINITY;
  int point = 0;

  __device__ __forceinline__ void add(float y, int at) {
    if (y > value) value = y, point = at;
  }
  __device__ __forceinline__ void agree_in_quad() {
    const float most = quad_reduce(value, Largest{});
    point = quad_reduce(value == most ? point : INT32_MAX, Smallest{});
    value = most;
  }
};

template <int Limbs>
__global__ void __launch_bounds__(kThreads, Limbs == 1 ? 2 : 1)
    product_max_kernel(const RoundedMax p) {
  using T = Tile<Limbs>;
  constexpr int kPairs = T::kPairs;
  T* const tiles = shared_memory<T>();
  const auto strips = static_cast<unsigned>(ceil_div(p.outputs, T::kChannels));
  const Index cloud = blockIdx.x / strips;
  const auto points = static_cast<int>(p.points);
  const auto* const x = reinterpret_cast<const Terms*>(p.x) + cloud * points * T::kRowTerms;
  const auto channel = [&](int pair, int row) {
    return Index{blockIdx.x % strips} * T::kChannels + warp_number() * T::kWarpChannels +
           (2 * pair + row) * kQuads + quad_number();
  };
  tiles[0].fetch(x, 0, points);
  Terms weights[kPairs][kBlocks][Limbs][2];
  PCSSL_EACH(pair, kPairs) PCSSL_EACH(row, 2) {
    const Terms* const own = reinterpret_cast<const Terms*>(p.weight) +
                             smaller(channel(pair, row), p.outputs - 1) * T::kRowTerms;
    PCSSL_EACH(block, kBlocks) PCSSL_EACH(limb, Limbs) {
      weights[pair][block][limb][row] = own[T::place(limb, block)];
    }
  }

  Leader leaders[kPairs][2];
  float spoiled = 0;  // a point that is not finite shows in any channel
  for (int first = 0, stage = 0; first < points; first += T::kPoints, stage ^= 1) {
    __pipeline_wait_prior(0);
    __syncthreads();  // this tile has arrived, and everyone is done with the other
    if (first + T::kPoints < points) tiles[stage ^ 1].fetch(x, first + T::kPoints, points);
#pragma unroll 1
    for (int within = 0; within < T::kPoints; within += kQuads) {
      float sums[kPairs][4] = {};
      PCSSL_EACH(block, kBlocks) {
        Terms column[Limbs];
        PCSSL_EACH(limb, Limbs)
        column[limb] = tiles[stage].rows[within + quad_number()][T::place(limb, block)];
        PCSSL_EACH(pair, kPairs) {
          multiply_limbs<Limbs>(sums[pair], [&](float (&own)[4], int a, int b) {
            multiply<Format::kBFloat16>(own, weights[pair][block][a], column[b]);
          });
        }
      }
      spoiled = fmaf(sums[0][0] + sums[0][1], 0, spoiled);
      PCSSL_EACH(pair, kPairs) PCSSL_EACH(i, 4) {
        leaders[pair][i / 2].add(sums[pair][i], first + within + 2 * quad_lane() + i % 2);
      }
    }
  }
  spoiled = quad_reduce(spoiled, Sum{});
  PCSSL_EACH(pair, kPairs) PCSSL_EACH(row, 2) {
    Leader& leader = leaders[pair][row];
    leader.agree_in_quad();
    if (quad_lane() > 0 || channel(pair, row) >= p.outputs) continue;
    const Index at = cloud * p.outputs + channel(pair, row);
    p.maxima[at] = leader.value + spoiled, p.argmax[at] = leader.point;
  }
}

template <int Limbs>
void search(const RoundedMax& p, const Launch& launch) {
  const Index blocks = p.clouds * ceil_div(p.outputs, Tile<Limbs>::kChannels);
  start(launch, "product_max", product_max_kernel<Limbs>, Grid(blocks, 2 * sizeof(Tile<Limbs>)), p);
}

}  // namespace

void run(const SplitRows& p, const Launch& launch) {
  start(launch, "split_rows", split_kernel, blocks_for(p.rows * kSearchedInputs / 4), p);
}

void run(const RoundedMax& p, const Launch& launch) {
  p.limbs == 1 ? search<1>(p, launch) : search<kExactLimbs>(p, launch);
}

}  // namespace pcssl
