#include "dense/blocks.h"
#include "dense/scatter.h"
#include "dense/screening.h"

namespace pcssl {
namespace {

// Calls body(first row, rows) for even blocks of the rows [begin, end).
template <class Body>
void for_each_block(Index begin, Index end, Index longest, Body body) {
  const Index size = round_up(ceil_div(end - begin, ceil_div(end - begin, longest)), kTileRows);
  for (Index first = begin; first < end; first += size) body(first, smaller(size, end - first));
}

// The maxima over the rows [begin, end) of one cloud.
template <class Format, class Search>
void find_maxima(const ProductMax& p, const Search& search, Index begin, Index end,
                 Scatter& scatter, float* maxima, std::int32_t* argmax) {
  thread_local Scratch<Leaders> scratch;
  const Index channels = p.w.columns, panels = ceil_div(channels, kPanel);
  Leaders* const leaders = scratch.reserve(panels);
  for (Index panel = 0; panel < panels; ++panel) {
    std::fill_n(leaders[panel].value, kPanel, -kInfinity);
    std::fill_n(leaders[panel].point, kPanel, 0);
  }
  for_each_block(begin, end, Search::kLongestBlock, [&](Index first, Index rows) {
    const Matrix x = read_block(p.x, first, rows);
    scatter.add<Format>(x);
    Lookahead ahead(tile_count(rows, channels));
    expect_rows(ahead, p.x, first + rows, smaller(rows, p.x.count - first - rows));
    search.update(x, first % p.points, leaders, &ahead);
  });
  for_each_vector(channels, [&](Index c, Index lanes) PCSSL_LAMBDA {
    store(maxima + c, load(leaders[c / kPanel].value + c % kPanel), lanes);
    store(argmax + c, load<Ints>(leaders[c / kPanel].point + c % kPanel), lanes);
  });
}

template <class Format, class Body>
void with_search(const ProductMax& p, const Launch& launch, Body body) {
#ifdef PCSSL_AVX512
  if (ScreenedSearch::suits(p.w, p.points)) return body(ScreenedSearch(p.w, launch));
#endif
  body(FullSearch<Format>(p.w, launch));
}

PCSSL_INLINE void add_scaled(float* to, float factor, const float* from, Index count) {
  for_each_vector(count, [&](Index i, Index lanes) PCSSL_LAMBDA {
    store(to + i, load(to + i, lanes) + factor * load(from + i, lanes), lanes);
  });
}

// The rows [begin, end) of one cloud.
template <class Format>
void differentiate(const ProductMaxGradient& p, const Panels& mixing, Index cloud, Index begin,
                   Index end, float* at_weight, double* sums) {
  thread_local Scratch<float> scratch;
  thread_local Scratch<std::int32_t> won_scratch;
  const Index depth = p.x.width, stride = odd_stride(depth), channels = p.terms.outputs;
  const std::int32_t* const argmax = p.terms.argmax + cloud * channels;
  std::int32_t* const won = won_scratch.reserve(channels);
  for_each_block(begin, end, kBlockRows + 30, [&](Index first, Index rows) {
    const Matrix x = read_block(p.x, first, rows);
    float* const at_x = scratch.reserve(rows * stride);
    for (Index row = 0; row < rows; ++row) std::copy_n(p.terms.offset, depth, at_x + row * stride);
    Lookahead ahead(tile_count(rows, depth));
    expect_gradient(ahead, p.x, first, rows);
    expect_rows(ahead, p.x, first + rows, smaller(rows, p.x.count - first - rows));
    multiply_into<Format>(left_words<Format>(x), mixing, {at_x, stride, depth, true, &ahead});

    const Index point = first % p.points;
    Index count = 0;
    for (Index c = 0; c < channels; ++c) {
      won[count] = static_cast<std::int32_t>(c);
      count += static_cast<std::uint64_t>(argmax[c] - point) < static_cast<std::uint64_t>(rows);
    }
    for (Index i = 0; i < count; ++i) {
      const Index c = won[i], row = argmax[c] - point, later = won[smaller(i + 4, count - 1)];
      for (Index k = later * depth; k < (later + 1) * depth; k += 16) {
        __builtin_prefetch(p.terms.weight + k), __builtin_prefetch(at_weight + k);
      }
      const float direct = p.terms.direct[cloud * channels + c];
      add_scaled(at_x + row * stride, direct, p.terms.weight + c * depth, depth);
      add_scaled(at_weight + c * depth, direct, x.at(row, 0), depth);
    }
    if (p.x.parts[0].gradient) write_gradient(p.x, first, {at_x, rows, depth, stride, 1}, sums);
  });
}

}  // namespace

void run(const ProductMax& p, const Launch& launch) {
  thread_local Scratch<float> value_scratch;
  thread_local Scratch<std::int32_t> point_scratch;
  const Index channels = p.w.columns;
  const Shares shares(p.x.count, launch);
  // A share that starts within a cloud keeps that cloud's maxima apart.
  float* const late_maxima = value_scratch.reserve(shares.count * channels);
  std::int32_t* const late_argmax = point_scratch.reserve(shares.count * channels);
  with_format(p.bfloat16, [&](auto format) {
    with_search<decltype(format)>(p, launch, [&](const auto& search) {
      sum_scatters(launch, shares.count, p.x.width, p.scatter, [&](Index share, Scatter& scatter) {
        const auto each = [&](Index cloud, Index begin, Index end) {
          const bool late = begin % p.points != 0;
          const Index at = (late ? share : cloud) * channels;
          find_maxima<decltype(format)>(p, search, begin, end, scatter,
                                        (late ? late_maxima : p.maxima) + at,
                                        (late ? late_argmax : p.argmax) + at);
        };
        for_each_cloud(shares.begin(share), shares.end(share), p.points, each);
      });
    });
  });
  for (Index share = 1; share < shares.count; ++share) {
    if (shares.begin(share) % p.points == 0) continue;
    for (Index c = 0, at = shares.begin(share) / p.points * channels; c < channels; ++c, ++at) {
      const float late = late_maxima[share * channels + c];
      if (!(late > p.maxima[at] || late != late)) continue;
      p.maxima[at] = late, p.argmax[at] = late_argmax[share * channels + c];
    }
  }
}

void run(const ProductMaxGradient& p, const Launch& launch) {
  thread_local Scratch<float> scratch;
  const Index depth = p.x.width, size = p.terms.outputs * depth;
  const Shares shares(p.x.count, launch, size);
  float* const partial = scratch.reserve(larger<Index>(shares.count - 1, 0) * size);
  with_format(p.terms.bfloat16, [&](auto format) {
    const Panels mixing =
        pack_for_all_threads<decltype(format)>({p.terms.mixing, depth, depth, depth, 1}, launch);
    for_each_gradient_share(p.x, shares, launch, [&](Index share, double* sums) {
      float* const at_weight = share ? partial + (share - 1) * size : p.weight_gradient;
      if (share) std::fill_n(at_weight, size, 0.0f);
      const auto each = [&](Index cloud, Index begin, Index end) {
        differentiate<decltype(format)>(p, mixing, cloud, begin, end, at_weight, sums);
      };
      for_each_cloud(shares.begin(share), shares.end(share), p.points, each);
    });
  });
  add_slices(launch, partial, shares.count - 1, size, p.weight_gradient);
}

}  // namespace pcssl
