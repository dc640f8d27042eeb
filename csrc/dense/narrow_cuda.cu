// A block takes 64 rows at a time. Its threads prepare the factors in shared memory, as they would
// a patch; its warps multiply them; and its threads take the product from shared memory again.
#include "common/tensor_core.cuh"
#include "dense/rounded.h"
#include "norm/norm.cuh"

namespace pcssl {
namespace {

constexpr int V = 4, kSide = kAcross * V, kOwnRows = kSide / kDown;
constexpr int kPartTiles = 4;  // that a block of the forward pass takes
static_assert(kSide == kNarrowInputs);

// The padding keeps the rows of a fragment on different banks.
using Plane = Rounded[kSide][kSide + 8];
using Product = float[kSide][kSide + 8];

template <int Limbs>
struct alignas(16) Factor {
  Plane limbs[Limbs];

  __device__ __forceinline__ void set(int row, int column, const Pack<V>& values) {
    store_limbs<Limbs>(&limbs[0][row][column], sizeof(Plane) / sizeof(Rounded), values);
  }
};

// A warp's 16 x 32 of a 64 x 64 product.
class Sums {
 public:
  template <bool TransposeA, bool TransposeB, int Limbs>
  __device__ __forceinline__ void add(const Factor<Limbs>& a, const Factor<Limbs>& b) {
#pragma unroll(Limbs == 1 ? 4 : 1)
    for (int depth = 0; depth < kSide; depth += kSquare) {
      Terms left[Limbs], right[Limbs];
      PCSSL_EACH(l, Limbs) left[l] = square<TransposeA, TransposeA>(a.limbs[l], row(), depth);
      PCSSL_EACH(half, 2) {
        PCSSL_EACH(l, Limbs)
        right[l] = square<TransposeB, !TransposeB>(b.limbs[l], depth, column(2 * half));
        PCSSL_EACH(i, 2) {
          multiply_limbs<Limbs>(sums_[2 * half + i], [&](float (&own)[4], int l, int r) {
            multiply_once<Format::kBFloat16>(own, left[l].at,
                                             {right[r][2 * i], right[r][2 * i + 1]});
          });
        }
      }
    }
  }

  __device__ __forceinline__ void write(float* to, int stride) const {
    PCSSL_EACH(i, 4) PCSSL_EACH(lower, 2) {
      store(to + (row() + lower * kQuads + quad_number()) * stride + column(i) + 2 * quad_lane(),
            Pack<2>{sums_[i][2 * lower], sums_[i][2 * lower + 1]});
    }
  }

 private:
  static constexpr int kSquare = 2 * kQuads;

  __device__ static int row() { return warp_number() / 2 * kSquare; }
  __device__ static int column(int i) { return (warp_number() % 2 * 4 + i) * kQuads; }

  // 16 x 16 of a factor, whose quarters go down first.
  template <bool StoredTransposed, bool Turn>
  __device__ __forceinline__ static Terms square(const Plane& factor, int row, int column) {
    const int quarter = lane_number() / kQuads, line = lane_number() % kQuads;
    row += quarter % 2 * kQuads, column += quarter / 2 * kQuads;
    return load_quarters<Turn>(StoredTransposed ? &factor[column + line][row]
                                                : &factor[row + line][column]);
  }

  float sums_[4][4] = {};
};

// A thread's share of 64 x 64 values of a matrix, from row `first` on. Beyond its end they are 0.
struct Share {
  Pack<V> packs[kOwnRows];

  __device__ static int row(int i) { return threadIdx.x / kAcross + i * kDown; }
  __device__ static int column() { return threadIdx.x % kAcross * V; }

  __device__ __forceinline__ Share(const float* matrix, Index stride, Index first, Index rows) {
    PCSSL_EACH(i, kOwnRows) {
      const Index own = first + row(i);
      packs[i] = own < rows ? load<V>(matrix + own * stride + column()) : Pack<V>{};
    }
  }

  template <int Limbs>
  __device__ __forceinline__ void stage(Factor<Limbs>& factor, const Channels<V>& own) const {
    PCSSL_EACH(i, kOwnRows) factor.set(row(i), column(), own.activated(packs[i]));
  }
};

template <int Limbs>
__device__ __forceinline__ void stage_weights(Factor<Limbs>& factor, const NarrowLayer& layer,
                                              Index first) {
  Share(layer.weight, kSide, first, layer.outputs).stage(factor, Channels<V>(Activation{}, 0));
}

template <int Limbs>
struct ForwardTiles {
  Factor<Limbs> weight, x;
  Product y;
};

template <int Limbs>
__global__ void __launch_bounds__(kThreads, 2) dense_kernel(const NarrowDense p, double* partial) {
  auto& tiles = *shared_memory<ForwardTiles<Limbs>>();
  const NarrowLayer& layer = p.layer;
  const Patch<V> patch(layer.outputs);
  const Channels<V> input(layer.activation, Share::column());
  const Index begin = patch.part * kPartTiles * kSide;
  const auto rows = static_cast<int>(smaller<Index>(layer.rows - begin, kPartTiles * kSide));
  const float* const from = layer.x + begin * kSide;
  Share x(from, kSide, 0, rows);
  stage_weights(tiles.weight, layer, patch.channel - Share::column());
  ShiftedSums<V> own({});
  for (int first = 0; first < rows; first += kSide) {
    x.stage(tiles.x, input);
    x = Share(from, kSide, first + kSide, rows);
    __syncthreads();
    Sums y;
    y.add<false, true>(tiles.x, tiles.weight);
    y.write(tiles.y[0], sizeof(tiles.y[0]) / sizeof(float));
    __syncthreads();
    if (first == 0) own.pivot = load<V>(&tiles.y[0][Share::column()]);
    PCSSL_EACH(i, kOwnRows) {
      if (first + Share::row(i) >= rows) break;
      const Pack<V> row = load<V>(&tiles.y[Share::row(i)][Share::column()]);
      store(p.y + (begin + first + Share::row(i)) * layer.outputs + patch.channel, row);
      own.add(row);
    }
  }
  if (!partial) return;
  double sums[2][V] = {};
  own.add_to(sums);
  write_partial(patch, layer.outputs, sums, partial);
}

template <int Strips, int Limbs>
struct BackwardTiles {
  Factor<Limbs> weight[Strips], x, at_y;
  Product at_x;
  // Of the input, then of each strip of outputs. In registers they would crowd out the sums.
  Channels<V> channels[1 + Strips][kAcross];
};

// Each block keeps its own gradient of the weights in registers, over every `blocks`-th tile.
template <int Strips, int Limbs>
__global__ void __launch_bounds__(kThreads, 1)
    gradient_kernel(const NarrowGradient p, int blocks, float* weight_parts, double* partial) {
  auto& tiles = *shared_memory<BackwardTiles<Strips, Limbs>>();
  const NarrowLayer& layer = p.layer;
  const int across = threadIdx.x % kAcross, down = threadIdx.x / kAcross;
  if (down <= Strips) {
    tiles.channels[down][across] =
        down == 0 ? Channels<V>(layer.activation, Share::column())
                  : Channels<V>(p.activation, (down - 1) * kSide + Share::column(), p.corrections);
  }
  PCSSL_EACH(strip, Strips) stage_weights(tiles.weight[strip], layer, strip * kSide);
  __syncthreads();

  const auto read = [&](const float* matrix, int strip, Index first) {
    return Share(matrix + strip * kSide, Strips * kSide, first, matrix ? layer.rows : 0);
  };
  Index first = Index{blockIdx.x} * kSide;
  Share gradient = read(p.gradient, 0, first), y = read(p.y, 0, first);
  Sums at_weight[Strips];
  Pack<V> sum{}, weighted{};
  for (; first < layer.rows; first += blocks * kSide) {
    const Share x(layer.x, kSide, first, layer.rows);
    Sums at_x;
    PCSSL_EACH(strip, Strips) {
      if (strip > 0) __syncthreads();
      const Channels<V> own = tiles.channels[1 + strip][across];
      PCSSL_EACH(i, kOwnRows) {
        const bool exists = first + Share::row(i) < layer.rows;
        tiles.at_y.set(Share::row(i), Share::column(),
                       exists ? own.input_gradients(y.packs[i], gradient.packs[i]) : Pack<V>{});
      }
      const Index next = strip + 1 < Strips ? first : first + blocks * kSide;
      gradient = read(p.gradient, (strip + 1) % Strips, next);
      y = read(p.y, (strip + 1) % Strips, next);
      if (strip == 0) x.stage(tiles.x, Channels<V>(tiles.channels[0][across]));
      __syncthreads();
      at_x.add<false, false>(tiles.at_y, tiles.weight[strip]);
      at_weight[strip].template add<true, false>(tiles.at_y, tiles.x);
    }
    at_x.write(tiles.at_x[0], sizeof(tiles.at_x[0]) / sizeof(float));
    __syncthreads();
    const Channels<V> input = tiles.channels[0][across];
    PCSSL_EACH(i, kOwnRows) {
      if (first + Share::row(i) >= layer.rows) break;
      const Pack<V> row = load<V>(&tiles.at_x[Share::row(i)][Share::column()]);
      store(p.x_gradient + (first + Share::row(i)) * kSide + Share::column(), row);
      PCSSL_EACH(v, V) add_gradient(input.channel[v], x.packs[i][v], row[v], sum[v], weighted[v]);
    }
  }
  PCSSL_EACH(strip, Strips) {
    at_weight[strip].write(weight_parts + (Index{blockIdx.x} * Strips + strip) * kSide * kSide,
                           kSide);
  }
  if (!partial) return;
  double sums[2][V];
  PCSSL_EACH(v, V) sums[0][v] = sum[v], sums[1][v] = weighted[v];
  write_partial(Patch<V>(kSide), kSide, sums, partial);
}

template <int Limbs>
void dense(const NarrowDense& p, const Launch& launch) {
  const Index parts = ceil_div(p.layer.rows, kPartTiles * kSide), outputs = p.layer.outputs;
  double* const partial = p.sums ? launch.workspace<double>(parts * 2 * outputs) : nullptr;
  start(launch, "narrow_dense", dense_kernel<Limbs>,
        Grid(Patch<V>::blocks(parts, outputs), sizeof(ForwardTiles<Limbs>)), p, partial);
  if (p.sums) sum_parts(launch, "narrow_dense", partial, parts, 2 * outputs, p.sums);
}

template <int Strips, int Limbs>
void differentiate(const NarrowGradient& p, const Launch& launch) {
  const Index blocks = smaller<Index>(Gpu(launch).multiprocessors, ceil_div(p.layer.rows, kSide));
  const Index weights = Strips * kSide * kSide;
  float* const weight_parts = launch.workspace<float>(blocks * weights);
  double* const partial = p.sums ? launch.workspace<double>(blocks * 2 * kSide) : nullptr;
  start(launch, "narrow_gradient", gradient_kernel<Strips, Limbs>,
        Grid(blocks, sizeof(BackwardTiles<Strips, Limbs>)), p, static_cast<int>(blocks),
        weight_parts, partial);
  sum_parts(launch, "narrow_gradient", weight_parts, blocks, weights, p.weight_gradient);
  if (p.sums) sum_parts(launch, "narrow_gradient", partial, blocks, 2 * kSide, p.sums);
}

}  // namespace

void run(const NarrowDense& p, const Launch& launch) {
  p.layer.rounded ? dense<1>(p, launch) : dense<kExactLimbs>(p, launch);
}

void run(const NarrowGradient& p, const Launch& launch) {
  const Index strips = p.layer.outputs / kSide;
  if (!p.layer.rounded)
    return (strips == 1 ? differentiate<1, kExactLimbs> : differentiate<2, kExactLimbs>)(p, launch);
  (strips == 1   ? differentiate<1, 1>
   : strips == 2 ? differentiate<2, 1>
                 : differentiate<4, 1>)(p, launch);
}

}  // namespace pcssl
