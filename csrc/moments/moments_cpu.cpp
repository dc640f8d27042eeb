#include <algorithm>
#include <optional>

#include "matmul/tile.h"
#include "moments/columns.h"

namespace pcssl {
namespace {

constexpr Index kBlock = kPanelVectors * kWidth;  // features

// Every lane has the polynomials of its own features. Those of their union are a convolution.
template <int Distance = kWidth / 2, class Order>
PCSSL_INLINE void join_lanes(Doubles* e, Order order) {
  if constexpr (Distance > 0) {
    Doubles other[Order::kCapacity];
    for (int r = 0; r < order; ++r) {
      const auto words = reinterpret_cast<Floats>(e[r]);
      other[r] = reinterpret_cast<Doubles>(shuffle<Swapped<2 * Distance>>(words, words));
    }
    for (int r = order - 1; r >= 0; --r) {
      e[r] += other[r];
      for (int i = 0; i < r; ++i) e[r] += e[i] * other[r - 1 - i];
    }
    join_lanes<Distance / 2>(e, order);
  }
}

// The pairs of Rows samples from b with two from c, and their mirror images.
template <int Rows, class Order>
void sweep_pairs(const MixedMoments& p, Order order, const Standardized& z, Index b, Index c) {
  const Index last = p.samples - 1;
  Doubles e[2 * Rows][Order::kCapacity];
  PCSSL_UNROLL
  for (int i = 0; i < 2 * Rows; ++i) std::fill_n(e[i], int{order}, Doubles{});
  for (Index d = 0; d < p.features; d += kWidth) {
    PCSSL_UNROLL
    for (int i = 0; i < 2 * Rows; ++i) {
      const double *own = z[smaller(b + i / 2, last)], *other = z[smaller(c + i % 2, last)];
      include_factor(e[i], order, load<Doubles>(own + d) * load<Doubles>(other + d));
    }
  }
  PCSSL_UNROLL
  for (int i = 0; i < 2 * Rows; ++i) {
    const Index own = b + i / 2, other = c + i % 2;
    if (own > last || other > own) continue;
    join_lanes(e[i], order);
    for (int r = 0; r < order; ++r) {
      p.polynomials[(own * p.samples + other) * order + r] = e[i][r][0];
      p.polynomials[(other * p.samples + own) * order + r] = e[i][r][0];
    }
  }
}

// Half the gradient at standardised features is the sum over c of z_c slope_at(z_b z_c). By powers
// of z_b, that is one matrix product for each coefficient but the last, which all pairs share.
// `coefficients` are (order - 1, B, B), and `powers` are (order, B, kBlock) with the first filled.
void sum_slopes(const double* coefficients, double last, int order, Index samples, double* powers,
                double* out) {
  const Index size = samples * kBlock;
  for (Index at = size; at < order * size; at += size) {
    for (Index i = 0; i < size; ++i) powers[at + i] = powers[at - size + i] * powers[i];
  }
  Doubles common[kPanelVectors] = {};
  for (const double* row = powers + (order - 1) * size; row < powers + order * size;
       row += kBlock) {
    for (int v = 0; v < kPanelVectors; ++v) common[v] += last * load<Doubles>(row + v * kWidth);
  }
  for (Index first = 0; first < samples; first += kTileRows) {
    Doubles sums[kTileRows][kPanelVectors];
    const auto for_each = [&](auto body) PCSSL_LAMBDA {
      PCSSL_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        PCSSL_UNROLL
        for (int v = 0; v < kPanelVectors; ++v)
          body(smaller(first + r, samples - 1), v, sums[r][v]);
      }
    };
    for_each([&](Index, int v, Doubles& sum) PCSSL_LAMBDA { sum = common[v]; });
    for (int m = order - 2; m >= 0; --m) {
      for_each([&](Index b, int v, Doubles& sum)
                   PCSSL_LAMBDA { sum *= -load<Doubles>(powers + b * kBlock + v * kWidth); });
      const double *factors = coefficients + m * samples * samples, *row = powers + m * size;
      for (Index c = 0; c < samples; ++c, row += kBlock) {
        for_each([&](Index b, int v, Doubles& sum) PCSSL_LAMBDA {
          sum += factors[b * samples + c] * load<Doubles>(row + v * kWidth);
        });
      }
    }
    for_each([&](Index b, int v, Doubles& sum)
                 PCSSL_LAMBDA { store(out + b * kBlock + v * kWidth, sum); });
  }
}

void differentiate_by_products(const MixedMomentsGradient& p, const double* weights,
                               const Launch& launch) {
  thread_local Scratch<double> scratch;
  const Index pairs = p.samples * p.samples, size = p.samples * kBlock;
  double* const coefficients = scratch.reserve(pairs * p.order);
  with_order(p.order, [&](auto order) {
    parallel_ranges(launch, pairs, 8192, [&](Index begin, Index end) {
      for (Index pair = begin; pair < end; ++pair) {
        for (int m = 0; m + 1 < order; ++m) {
          coefficients[m * pairs + pair] =
              slope_coefficient(p.polynomials + pair * order, weights, order, m);
        }
      }
    });
  });
  share_features(launch, p.features, kBlock, [&](Index begin, Index end) {
    thread_local Scratch<double> block_scratch;
    thread_local Scratch<Doubles> copy_scratch;
    double* const gradient = block_scratch.reserve((p.order + 1) * size);
    double* const powers = gradient + size;
    Doubles* const copies = copy_scratch.reserve(kPanelVectors * p.samples);
    for (Index first = begin; first < end; first += kBlock) {
      const Index vectors = ceil_div(smaller(kBlock, end - first), kWidth);
      const auto columns = [&](Index v) {
        return Columns{p.samples, p.features, first + v * kWidth};
      };
      if (vectors < kPanelVectors) std::fill_n(powers, size, 0.0);
      Feature<Columns::Copy> features[kPanelVectors];
      for (Index v = 0; v < vectors; ++v) {
        const Feature feature = features[v] = columns(v).read(p.z, copies + v * p.samples);
        for (Index at = v * kWidth, b = 0; at < size; at += kBlock)
          store(powers + at, feature[b++]);
      }
      sum_slopes(coefficients, weights[p.order - 1], p.order, p.samples, powers, gradient);
      for (Index v = 0; v < vectors; ++v) {
        const auto at = [=](Index b) {
          return 2 * load<Doubles>(gradient + b * kBlock + v * kWidth);
        };
        features[v].pull_back(at, columns(v).writer(p.out));
      }
    }
  });
}

// High orders need every slope checked.
void differentiate_with_checks(const MixedMomentsGradient& p, const double* weights,
                               const Launch& launch) {
  thread_local Scratch<double> scratch;
  const Standardized z(p, &launch);
  double* const gradient = scratch.reserve(p.samples * z.stride);
  parallel_for(launch, p.samples, [&](Index b) {
    double* const sums = gradient + b * z.stride;
    std::fill_n(sums, z.stride, 0.0);
    for (Index c = 0; c < p.samples; ++c) {
      double coefficients[kHighestOrder];
      const double* const e = p.polynomials + (b * p.samples + c) * p.order;
      for (int m = 0; m < p.order; ++m) coefficients[m] = slope_coefficient(e, weights, p.order, m);
      for (Index d = 0; d < p.features; ++d) {
        sums[d] +=
            z[c][d] * checked_slope(coefficients, weights, p.order, z[b], z[c], p.features, d);
      }
    }
  });
  thread_local Scratch<Doubles> room;
  for (Index d = 0; d < p.features; d += kWidth) {
    const Columns columns{p.samples, p.features, d};
    const auto at = [&](Index b) { return 2 * load<Doubles>(gradient + b * z.stride + d); };
    columns.read(p.z, room.reserve(p.samples)).pull_back(at, columns.writer(p.out));
  }
}

}  // namespace

void run(const MixedMoments& p, const Launch& launch) {
  // A small z is made again by each thread sooner than it is fetched from another's cache.
  std::optional<Standardized> shared;
  if (p.samples * p.features > 65536) shared.emplace(p, &launch);
  with_order(p.order, [&](auto order) {
    // As many pairs as the registers hold, within squares whose samples stay in cache.
    constexpr int kFitting = kTileRows * kPanelVectors / 2 / decltype(order)::kCapacity;
    constexpr int kRows = kFitting >= 4 ? 4 : kFitting >= 2 ? 2 : 1;
    const Index side = shared ? 16 : 8, squares = ceil_div(p.samples, side);
    std::atomic<Index> next{0};
    parallel_for(launch, smaller<Index>(launch.threads, squares), [&](Index) {
      const Standardized z = shared ? *shared : Standardized(p, nullptr);
      for (Index row; (row = next++) < squares;) {
        const Index top = (squares - 1 - row) * side;
        for (Index left = 0; left <= top; left += side) {
          for (Index b = top; b < smaller(top + side, p.samples); b += kRows) {
            for (Index c = left; c < smaller(left + side, b + kRows); c += 2)
              sweep_pairs<kRows>(p, order, z, b, c);
          }
        }
      }
    });
    double sums[order.kCapacity] = {};
    for (Index pair = 0; pair < p.samples * p.samples; ++pair) {
      for (int r = 0; r < order; ++r) sums[r] += p.polynomials[pair * order + r];
    }
    for (int r = 0; r < order; ++r) p.write_mean(r, sums[r], p.means);
  });
}

void run(const MixedMomentsGradient& p, const Launch& launch) {
  double weights[kHighestOrder];
  for (int r = 0; r < p.order; ++r) weights[r] = p.weight(r, p.gradient);
  if (p.order > kHighestSafeOrder) return differentiate_with_checks(p, weights, launch);
  differentiate_by_products(p, weights, launch);
}

void run(const Invariance& p, const Launch& launch) {
  share_features(launch, p.features, 16, [&](Index begin, Index end) {
    thread_local Scratch<Doubles> scratch;
    Doubles* const room = scratch.reserve(2 * p.samples);
    for (Index d = begin; d < end; d += kWidth) {
      const Columns columns{p.samples, p.features, d};
      invariance_of(p, columns.read(p.a, room), columns.read(p.b, room + p.samples),
                    columns.writer(p.out));
    }
  });
}

}  // namespace pcssl
