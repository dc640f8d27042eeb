// Finds a product's float32 maxima at a fraction of its cost, on processors with AVX-512 VNNI.
//
// Both factors are rounded to bytes, whose product is four times as fast. If x^ and w^ are the
// rounded vectors, |x.w - x^.w^| <= |x - x^| |w| + |x^| |w - w^|, so only the few rows within twice
// that of a column's largest rough value can hold its maximum. Those are multiplied in float32.
#pragma once

#include <cmath>

#include "dense/leaders.h"

#ifdef PCSSL_AVX512
namespace pcssl {

class ScreenedSearch {
 public:
  static constexpr Index kLongestBlock = 260;

  // The batch has no say, so that a cloud's result does not depend on it.
  static bool suits(const Matrix& w, Index points) {
    return __builtin_cpu_supports("avx512vnni") && w.row_stride == 1 && w.rows >= 48 &&
           w.rows <= kDeepest && w.columns >= 128 && points >= 32;
  }

  ScreenedSearch(const Matrix& w, const Launch& launch) : weight_(w.transposed()) {
    thread_local Scratch<float> panel_scratch, norm_scratch;
    const Index words = ceil_div(w.rows, 4), count = ceil_div(w.columns, kPanel);
    panels_ = {panel_scratch.reserve(words * count * kPanel), words, count};
    norms_ = norm_scratch.reserve(2 * count * kPanel);
    parallel_for(launch, count, [&](Index panel) { round_panel(panel); });
  }

  void update(const Matrix& x, Index first_point, Leaders* leaders, Lookahead* ahead) const {
    thread_local Scratch<std::int32_t> rough_scratch, candidate_scratch, kept_scratch;
    std::int32_t* const kept = kept_scratch.reserve(x.rows);
    std::int32_t* const rough = rough_scratch.reserve(x.rows * kPanel);
    std::int32_t* const candidates = candidate_scratch.reserve(x.rows * kPanel + kLanes);
    Norms norms;
    const Matrix bytes = round_block(x, kept, norms);
    for (Index panel = 0; panel < panels_.count; ++panel) {
      const Index first = panel * kPanel, width = smaller(kPanel, weight_.rows - first);
      Ints bars[kPanelVectors];
      multiply_roughly(bytes, panel, rough, bars, ahead);
      for (int v = 0; v < kPanelVectors; ++v) {
        const float* const own = norms_ + 2 * first + v * kLanes;
        const Floats margin =
            2.001f * (norms.error * load(own) + norms.length * load(own + kPanel));
        // Where anything is not finite, every row is a candidate.
        bars[v] -= __builtin_convertvector(margin < 1e9f ? margin + 1 : splat(1e9f), Ints);
        // Weights of zero give every row the same, so the first wins.
        const Ints beyond = lane_numbers() >= splat_int(width - v * kLanes),
                   top = splat_int(INT32_MAX);
        bars[v] = beyond || margin == 0 ? top : bars[v];
        store(rough + v * kLanes, !beyond && margin == 0 ? top : load<Ints>(rough + v * kLanes));
      }
      const Index count = list_candidates(rough, bytes.rows, bars, candidates);
      decide(x, kept, weight_.block(first, 0, width, x.columns), candidates, count, first_point,
             leaders[panel]);
    }
  }

 private:
  static constexpr Index kDeepest = 4096;  // so that sums and margins fit 32 bits
  static constexpr float kLargestByte = 127;

  // Words of four bytes, unsigned on the left and signed on the right.
  struct Quads {
    static constexpr int kTileRows = 6;
    static PCSSL_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
      return sum;
    }
  };

  // Of a row in bytes, and of what rounding took from it.
  struct Norms {
    float length, error;
  };

  // Writes (row - centre) * gain + bias as bytes, and returns the squares of the norms.
  static PCSSL_INLINE Norms round_row(const float* row, const float* centre, Index depth,
                                      float gain, int bias, float* to) {
    Floats length{}, error{};
    for_each_vector(depth, [&](Index k, Index lanes) PCSSL_LAMBDA {
      const Floats exact = (load(row + k, lanes) - (centre ? load(centre + k) : Floats{})) * gain;
      const Ints whole = reinterpret_cast<Ints>(_mm512_cvtps_epi32(exact));
      const Floats rounded = __builtin_convertvector(whole, Floats);
      length += rounded * rounded, error += (exact - rounded) * (exact - rounded);
      store(reinterpret_cast<std::uint8_t*>(to) + k, narrow(whole + bias));
    });
    return {sum_of_lanes(length), sum_of_lanes(error)};
  }

  static float gain_for(Floats largest) {
    return kLargestByte / larger(across_lanes(largest, larger<Floats>)[0], 1e-36f);
  }

  void round_panel(Index panel) const {
    thread_local Scratch<float> scratch;
    const Index first = panel * kPanel, width = smaller(kPanel, weight_.rows - first);
    const Index stride = odd_stride(panels_.words), depth = weight_.columns;
    float* const bytes = scratch.reserve(width * stride);
    float* const norms = norms_ + 2 * first;  // each column's whole length, then each one's error
    std::fill_n(norms, 2 * kPanel, 0.0f);
    for (Index c = 0; c < width; ++c) {
      const float* const row = weight_.at(first + c, 0);
      Floats largest{};
      for_each_vector(depth, [&](Index k, Index lanes) PCSSL_LAMBDA {
        largest = larger(largest, magnitude(load(row + k, lanes)));
      });
      const Norms found = round_row(row, nullptr, depth, gain_for(largest), 0, bytes + c * stride);
      norms[kPanel + c] = std::sqrt(found.error);
      norms[c] = std::sqrt(found.length) + norms[kPanel + c];
    }
    pack<Float32>({bytes, panels_.words, width, 1, stride}, kPanel, kPanel, panels_[panel]);
  }

  // The block's centre and the bias add the same to all rows of a column, so they change no order.
  // Copies of a row, as padding and point dropout leave them, cannot win and are not `kept`.
  Matrix round_block(const Matrix x, std::int32_t* kept, Norms& norms) const {
    thread_local Scratch<float> byte_scratch, centre_scratch;
    const Index stride = odd_stride(panels_.words);
    float* const bytes = byte_scratch.reserve(x.rows * stride);
    float* const centre = centre_scratch.reserve(round_up(x.columns, kLanes));
    Floats reach{}, extent{};
    for_each_vector(x.columns, [&](Index k, Index lanes) PCSSL_LAMBDA {
      Floats low = load(x.data + k, lanes), high = low;
      for (Index row = 1; row < x.rows; ++row) {
        const Floats value = load(x.data + row * x.row_stride + k, lanes);
        low = smaller(low, value), high = larger(high, value);
      }
      const Floats middle = low / 2 + high / 2, farthest = larger(high, -low);
      store(centre + k, middle);
      reach = larger(reach, larger(high - middle, middle - low)), extent += farthest * farthest;
    });
    const float gain = gain_for(reach);
    float length = 0, error = 0, poison = 0;
    Index count = 0;
    for (Index row = 0, copied = 0; row < x.rows; ++row) {
      const auto equals = [&](Index other) {
        return !std::memcmp(x.at(row, 0), x.at(other, 0), x.columns * sizeof(float));
      };
      if (row > 0 && (equals(copied) || equals(row - 1))) {
        copied = row;
        continue;
      }
      const Norms found =
          round_row(x.at(row, 0), centre, x.columns, gain, 128, bytes + count * stride);
      kept[count++] = static_cast<std::int32_t>(row);
      length = larger(length, found.length), error = larger(error, found.error);
      poison += 0 * found.error;
    }
    // The float32 products have a rounding of their own, which may put another row in the lead.
    const float slack =
        (x.columns / kLanes + 8) * 0x1p-23f * gain * std::sqrt(sum_of_lanes(extent));
    norms = {std::sqrt(length), std::sqrt(error) + slack + poison};
    return {bytes, count, panels_.words, stride, 1};
  }

  void multiply_roughly(const Matrix& bytes, Index panel, std::int32_t* rough, Ints* largest,
                        Lookahead* ahead) const {
    std::fill_n(largest, kPanelVectors, splat_int(INT32_MIN));
    multiply_panel<Quads>(bytes, panels_[panel], [=](Index row, const auto& tile) PCSSL_LAMBDA {
      PCSSL_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        Ints best = largest[v];
        PCSSL_UNROLL
        for (int r = 0; r < tile.kRows; ++r) {
          const Ints sum = bits_of(tile.sums[r][v]);
          store(rough + (row + r) * kPanel + v * kLanes, sum);
          best = larger(best, sum);
        }
        largest[v] = best;
      }
      ahead->step();
    });
  }

  // The places in `rough` that reach their column's bar, in order.
  static Index list_candidates(const std::int32_t* rough, Index rows, const Ints* bars,
                               std::int32_t* to) {
    const std::int32_t* const start = to;
    Ints own[kPanelVectors], places = lane_numbers();
    std::copy_n(bars, kPanelVectors, own);
    for (Index row = 0; row < rows; ++row) {
      PCSSL_UNROLL
      for (int v = 0; v < kPanelVectors; ++v, places += kLanes, rough += kLanes) {
        const unsigned reached = at_most_bits(own[v], load<Ints>(rough));
        store_chosen(to, places, reached);
        to += count_bits(reached);
      }
    }
    return to - start;
  }

  static void decide(const Matrix x, const std::int32_t* kept, const Matrix weight,
                     const std::int32_t* candidates, Index count, Index first_point,
                     Leaders& leaders) {
    for (Index i = 0; i < count; ++i) {
      const auto place = static_cast<std::uint32_t>(candidates[i]);
      const Index row = kept[place / kPanel], c = place % kPanel;
      const float* const a = x.data + row * x.row_stride;
      const float* const b = weight.data + c * weight.row_stride;
      Floats sum{};
      for_each_vector(x.columns, [&](Index k, Index lanes) PCSSL_LAMBDA {
        sum += load(a + k, lanes) * load(b + k, lanes);
      });
      // In vectors, because a branch here could not be predicted.
      const Floats value = across_lanes(sum, std::plus<Floats>{}), best = splat(leaders.value[c]);
      const Ints point = splat_int(leaders.point[c]);
      const auto leads =
          _mm512_mask_cmp_ps_mask(_mm512_cmpord_ps_mask(best, best), value, best, _CMP_NLE_UQ);
      leaders.point[c] = reinterpret_cast<Ints>(
          _mm512_mask_set1_epi32(reinterpret_cast<__m512i>(point), leads, first_point + row))[0];
      leaders.value[c] = _mm512_mask_mov_ps(best, leads, value)[0];
    }
  }

  Matrix weight_;  // (C, K)
  Panels panels_;
  float* norms_;
};

}  // namespace pcssl
#endif
