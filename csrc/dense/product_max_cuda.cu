// A warp keeps 32 channels' weights in registers, and a cloud's points pass through shared memory.
#include "common/tensor_core.cuh"
#include "dense/rounded.h"

namespace pcssl {
namespace {

constexpr int kBlocks = kSearchedInputs / kQuadTerms, kRowTerms = kBlocks * kQuad;
constexpr int kPairs = 2;  // of a lane's channels
constexpr int kWarpChannels = 2 * kPairs * kQuads, kChannels = kWarpChannels * kThreads / kWarp;
constexpr int kTilePoints = 64;

// The padding puts two neighbouring quads' terms on different banks.
using Tile = Terms[kTilePoints][kRowTerms + kQuad];

// Beyond the cloud the last point repeats, which changes no maximum.
__device__ __forceinline__ void fetch(Tile& tile, const Terms* x, int first, int points) {
  PCSSL_EACH(i, kTilePoints * kRowTerms / kThreads) {
    const int row = (i * kThreads + threadIdx.x) / kRowTerms, column = threadIdx.x % kRowTerms;
    const Index point = smaller(first + row, points - 1);
    __pipeline_memcpy_async(&tile[row][column], x + point * kRowTerms + column, sizeof(Terms));
  }
  __pipeline_commit();
}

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

__global__ void __launch_bounds__(kThreads, 2) product_max_kernel(const RoundedMax p) {
  __shared__ Tile tiles[2];
  const auto strips = static_cast<unsigned>(ceil_div(p.outputs, kChannels));
  const Index cloud = blockIdx.x / strips;
  const auto points = static_cast<int>(p.points);
  const auto* const x = reinterpret_cast<const Terms*>(p.x) + cloud * points * kRowTerms;
  const auto channel = [&](int pair, int row) {
    return Index{blockIdx.x % strips} * kChannels + warp_number() * kWarpChannels +
           (2 * pair + row) * kQuads + quad_number();
  };
  fetch(tiles[0], x, 0, points);
  Terms weights[kPairs][kBlocks][2];
  PCSSL_EACH(pair, kPairs) PCSSL_EACH(block, kBlocks) PCSSL_EACH(row, 2) {
    const Index first = smaller(channel(pair, row), p.outputs - 1) * kRowTerms;
    weights[pair][block][row] =
        reinterpret_cast<const Terms*>(p.weight)[first + block * kQuad + quad_lane()];
  }

  Leader leaders[kPairs][2];
  float spoiled = 0;  // a point that is not finite shows in any channel
  for (int first = 0, stage = 0; first < points; first += kTilePoints, stage ^= 1) {
    __pipeline_wait_prior(0);
    __syncthreads();  // this tile has arrived, and everyone is done with the other
    if (first + kTilePoints < points) fetch(tiles[stage ^ 1], x, first + kTilePoints, points);
#pragma unroll 1
    for (int within = 0; within < kTilePoints; within += kQuads) {
      float sums[kPairs][4] = {};
      PCSSL_EACH(block, kBlocks) {
        const Terms column = tiles[stage][within + quad_number()][block * kQuad + quad_lane()];
        PCSSL_EACH(pair, kPairs)
        multiply<Format::kBFloat16>(sums[pair], weights[pair][block], column);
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

}  // namespace

void run(const RoundedMax& p, const Launch& launch) {
  start(launch, "product_max", product_max_kernel, p.clouds * ceil_div(p.outputs, kChannels), p);
}

}  // namespace pcssl
