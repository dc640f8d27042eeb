// The gradient at y exists only for a block of rows and a slab of channels, which serves both of
// the layer's backward products.
#include "dense/blocks.h"

namespace pcssl {
namespace {

constexpr Index kSlab = 256;

Matrix upstream_block(const Upstream p, Index first, Index rows, Index column, Index width) {
  const Index channels = p.activation.channels;
  if (!p.y) return {p.gradient + first * channels + column, rows, width, channels, 1};
  thread_local Scratch<float> scratch;
  const Index stride = odd_stride(width);
  float* const block = scratch.reserve(rows * stride);
  for_each_vector(width, [&](Index offset, Index lanes) PCSSL_LAMBDA {
    const ReadLanes read{lanes};
    const Index c = column + offset;
    const auto channel = p.activation.channel(c, read);
    const auto correction = p.activation.correction(p.corrections, c, read);
    const auto put = [&](Index row, Floats gradient) PCSSL_LAMBDA {
      store(block + (row - first) * stride + offset,
            input_gradient(channel, correction, read(p.y + row * channels + c), gradient));
    };
    if (!p.argmax) {
      for (Index row = first; row < first + rows; ++row)
        put(row, read(p.gradient + row * channels + c));
      return;
    }
    for_each_cloud(
        first, first + rows, p.points, [&](Index cloud, Index row, Index end) PCSSL_LAMBDA {
          const float* const at_max = p.gradient + cloud * 2 * channels + c;
          const Floats if_lost = read(at_max + channels) / static_cast<float>(p.points);
          const Floats if_won = if_lost + read(at_max);
          const Ints winner = load<Ints>(p.argmax + cloud * channels + c, lanes);
          for (Ints point = splat_int(row - cloud * p.points); row < end; ++row, point += 1) {
            put(row, winner == point ? if_won : if_lost);
          }
        });
  });
  return {block, rows, width, stride, 1};
}

void expect_upstream(Lookahead& ahead, const Upstream& p, Index first, Index rows, Index column) {
  const Index channels = p.activation.channels, width = smaller(kSlab, channels - column);
  if (p.y) ahead.add(p.y + first * channels + column, rows, width, channels);
  if (!p.argmax) ahead.add(p.gradient + first * channels + column, rows, width, channels);
}

// Adds each cloud's rows of a block to its row of `totals`.
void add_by_cloud(const Matrix block, Index first, Index points, double* totals, Index stride) {
  for_each_cloud(first, first + block.rows, points, [&](Index cloud, Index begin, Index end) {
    for_each_vector(block.columns, [&](Index c, Index lanes) PCSSL_LAMBDA {
      Floats sum{};
      for (Index row = begin; row < end; ++row) sum += load(block.at(row - first, c), lanes);
      add_lanes(totals + cloud * stride + c, sum, lanes);
    });
  });
}

// The weights as the right factor of each slab.
template <class Format>
std::vector<Panels> pack_slabs(const Matrix& weight, const Launch& launch) {
  thread_local Scratch<float> scratch;
  const Index slabs = ceil_div(weight.rows, kSlab), count = ceil_div(weight.columns, kPanel);
  const Index each = Format::length(smaller(kSlab, weight.rows)) * count * kPanel;
  float* const data = scratch.reserve(slabs * each);
  const auto height = [&](Index slab) { return smaller(kSlab, weight.rows - slab * kSlab); };
  std::vector<Panels> packed;
  for (Index slab = 0; slab < slabs; ++slab) {
    packed.push_back({data + slab * each, Format::length(height(slab)), count});
  }
  parallel_for(launch, slabs * count, [&](Index task) {
    const Index slab = task / count;
    packed[slab].fill<Format>(weight.block(slab * kSlab, 0, height(slab), weight.columns),
                              task % count);
  });
  return packed;
}

// `at_weight` holds a panel of columns after the other, so that each is read in order.
template <class Format>
void differentiate_rows(const DenseGradient& p, const std::vector<Panels>& slabs, Index begin,
                        Index end, float* at_weight, double* at_offsets, double* sums) {
  thread_local Scratch<float> panel_scratch, gradient_scratch;
  const Index channels = p.weight.rows, depth = p.x.width;
  const Index stride = odd_stride(depth);
  float* const at_x = gradient_scratch.reserve(kBlockRows * stride);
  for (Index first = begin; first < end; first += kBlockRows) {
    const Index rows = smaller(kBlockRows, end - first),
                next = smaller(kBlockRows, end - first - rows);
    const Panels x = Panels::of<Format>(read_block(p.x, first, rows), panel_scratch);
    for (Index c = 0; c < channels; c += kSlab) {
      const Matrix at_y = upstream_block(p.upstream, first, rows, c, smaller(kSlab, channels - c));
      if (p.offset_gradient) add_by_cloud(at_y, first, p.points, at_offsets + c, channels);
      Lookahead ahead(tile_count(at_y.columns, depth) + tile_count(rows, depth) * !slabs.empty());
      if (c + kSlab < channels) {
        expect_upstream(ahead, p.upstream, first, rows, c + kSlab);
      } else {
        expect_gradient(ahead, p.x, first, rows);
        expect_rows(ahead, p.x, first + rows, next);
        expect_upstream(ahead, p.upstream, first + rows, next, 0);
      }
      const Matrix by_channel = left_words<Format>(at_y.transposed());
      for (Index panel = 0; panel < x.count; ++panel) {
        multiply_into<Format>(by_channel, x[panel],
                              {at_weight + (panel * channels + c) * kPanel, kPanel,
                               depth - panel * kPanel, first > begin, &ahead});
      }
      if (slabs.empty()) continue;
      multiply_into<Format>(left_words<Format>(at_y), slabs[c / kSlab],
                            {at_x, stride, depth, c > 0, &ahead});
    }
    if (!slabs.empty()) write_gradient(p.x, first, {at_x, rows, depth, stride, 1}, sums);
  }
}

}  // namespace

void run(const DenseGradient& p, const Launch& launch) {
  thread_local Scratch<float> scratch;
  const Index channels = p.weight.rows, depth = p.x.width,
              size = channels * round_up(depth, kPanel);
  const Shares shares(p.x.count, launch, size);
  float* const partial = scratch.reserve(shares.count * size);
  with_layer_format(p.bfloat16, p.weight, [&](auto format) {
    using Format = decltype(format);
    const auto slabs =
        p.x.parts[0].gradient ? pack_slabs<Format>(p.weight, launch) : std::vector<Panels>{};
    const Index offsets = p.offset_gradient ? p.x.count / p.points * channels : 0;
    sum_parts(shares.count, offsets, p.offset_gradient, [&](double* at_offsets) {
      for_each_gradient_share(p.x, shares, launch, [&](Index share, double* sums) {
        differentiate_rows<Format>(p, slabs, shares.begin(share), shares.end(share),
                                   partial + share * size, at_offsets + share * offsets, sums);
      });
    });
  });
  parallel_ranges(launch, channels, rows_per_task(depth), [&](Index begin, Index end) {
    for_each_vector(depth, [&](Index k, Index lanes) PCSSL_LAMBDA {
      for (Index c = begin; c < end; ++c) {
        const float* const from = partial + (k / kPanel * channels + c) * kPanel + k % kPanel;
        Floats total{};
        for (Index share = 0; share < shares.count; ++share)
          total += load(from + share * size, lanes);
        store(p.weight_gradient + c * depth + k, total, lanes);
      }
    });
  });
}

}  // namespace pcssl
