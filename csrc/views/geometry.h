// The random choices and the geometry of one view, for the CPU and CUDA alike.
//
// Whatever decides which points are kept uses integers, comparisons and single float32 operations,
// and is compiled without fused multiply-adds, so that every back end keeps the same points.
#pragma once

#include <cmath>
#include <cstring>

#include "common/philox.h"
#include "views/views.h"

namespace pcssl {

constexpr int kBoxAttempts = 10;
constexpr float kTwoPi = 6.28318530717958648f;

// Each kind of choice has its own stream, so that switching one off changes no other.
enum Stream : std::uint32_t { kGates, kCrop, kDrop, kOrder, kPose, kJitter, kDropout };
enum PoseDraw : std::uint32_t { kFlip, kScale, kTurn, kPerturb, kTranslate, kShift };

struct ViewRandom {
  std::uint64_t seed;
  std::uint32_t step, position, view;

  PCSSL_SHARED ViewRandom(const Views& p, Index view_number, Index cloud)
      : seed(p.seed),
        step(static_cast<std::uint32_t>(*p.step)),
        position(static_cast<std::uint32_t>(p.first_position + cloud)),
        view(static_cast<std::uint32_t>(view_number)) {}

  PCSSL_SHARED RandomWords draw(Stream stream, std::uint32_t item) const {
    return philox(seed, item, stream | view << 16, position, step);
  }
};

struct Point {
  float at[3];
  PCSSL_SHARED float& operator[](int axis) { return at[axis]; }
  PCSSL_SHARED float operator[](int axis) const { return at[axis]; }
};

struct Box {
  Point low, high;

  PCSSL_SHARED static Box empty() {
    return {{{INFINITY, INFINITY, INFINITY}}, {{-INFINITY, -INFINITY, -INFINITY}}};
  }
  PCSSL_SHARED bool holds(const Point& point) const {
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      inside &= (point[axis] >= low[axis]) & (point[axis] <= high[axis]);
    }
    return inside;
  }
};

PCSSL_SHARED float between(float least, float most, float uniform) {
  return least + (most - least) * uniform;
}

PCSSL_SHARED Index fewest_kept(const Policy& policy, Index stored_points) {
  return larger<Index>(1, static_cast<Index>(ceilf(policy.min_kept * stored_points)));
}

PCSSL_SHARED bool wants_box(const Policy& policy, const ViewRandom& random, Stream kind) {
  const RandomWords gates = random.draw(kGates, 0);
  return kind == kCrop ? gates.uniform(0) < policy.crop_probability
                       : gates.uniform(1) < policy.drop_probability;
}

// One attempt at the box to keep (kCrop) or remove (kDrop). point(i) is the i-th of `count` points.
template <class PointAt>
PCSSL_SHARED Box draw_box(const Policy& policy, const ViewRandom& random, Stream kind, int attempt,
                          const Box& bounds, Index count, PointAt point) {
  const RandomWords size = random.draw(kind, 2 * attempt),
                    place = random.draw(kind, 2 * attempt + 1);
  const bool crop = kind == kCrop;
  Point sides;
  for (int axis = 0; axis < 3; ++axis) {
    sides[axis] = crop ? between(policy.crop_least, policy.crop_most, size.uniform(axis))
                       : between(policy.drop_least, policy.drop_most, size.uniform(axis));
  }
  if (crop && policy.crop_aspect > 0) {
    const float aspect = between(1 / policy.crop_aspect, policy.crop_aspect, size.uniform(3));
    sides[1] = sides[0] * aspect, sides[2] = sides[0] / aspect;
  }
  const Point centre = point(place.below(3, count));
  Box box;
  for (int axis = 0; axis < 3; ++axis) {
    const float extent = bounds.high[axis] - bounds.low[axis], side = sides[axis] * extent;
    box.low[axis] = policy.boxes_on_points > 0
                        ? centre[axis] - 0.5f * side
                        : bounds.low[axis] + (extent - side) * place.uniform(axis);
    box.high[axis] = box.low[axis] + side;
  }
  if (crop && policy.crop_vertical == 0) box.low[1] = -INFINITY, box.high[1] = INFINITY;
  return box;
}

// A random permutation of [0, count) that any slot can evaluate alone: a Feistel network on the
// next power of two, applied again until the result is in range.
class Shuffle {
 public:
  PCSSL_SHARED Shuffle(const ViewRandom& random, Index count)
      : count_(static_cast<std::uint32_t>(count)), keys_(random.draw(kOrder, 0)) {
    int bits = 6;  // narrower networks are visibly not uniform
    while ((Index{1} << bits) < count) ++bits;
    low_bits_ = bits / 2, high_bits_ = bits - low_bits_;
  }
  PCSSL_SHARED std::uint32_t scramble(std::uint32_t value) const {
    std::uint32_t high = value >> low_bits_, low = value & ((1u << low_bits_) - 1);
    high ^= mix(low ^ keys_.word[0]) >> (32 - high_bits_);
    low ^= mix(high ^ keys_.word[1]) >> (32 - low_bits_);
    high ^= mix(low ^ keys_.word[2]) >> (32 - high_bits_);
    low ^= mix(high ^ keys_.word[3]) >> (32 - low_bits_);
    return high << low_bits_ | low;
  }
  // Slots past `count` go round again, so that every point is used before any is repeated.
  PCSSL_SHARED std::uint32_t operator[](std::uint32_t slot) const {
    std::uint32_t value = scramble(slot % count_);
    while (value >= count_) value = scramble(value);
    return value;
  }

 private:
  PCSSL_SHARED static std::uint32_t mix(std::uint32_t value) {
    value *= 0x7FEB352Du;
    return (value ^ value >> 15) * 0x046CA68Bu;
  }
  std::uint32_t count_;
  RandomWords keys_;
  int low_bits_, high_bits_;
};

// The logarithm of a positive number, to 1e-7, in a form that vectorises.
PCSSL_SHARED float logarithm(float value) {
  std::int32_t bits;
  memcpy(&bits, &value, 4);
  const std::int32_t exponent = (bits - 0x3F3504F3) >> 23;  // leaves [sqrt(1/2), sqrt(2))
  bits -= exponent * (1 << 23);
  memcpy(&value, &bits, 4);
  const float s = (value - 1) / (value + 1), t = s * s;
  const float series = 2 + t * (2.0f / 3 + t * (2.0f / 5 + t * (2.0f / 7 + t * (2.0f / 9))));
  return s * series + 0.693147181f * static_cast<float>(exponent);
}

// sin(2 pi turns) for turns in [0, 1.25), likewise.
PCSSL_SHARED float sine(float turns) {
  const float folded = turns < 0.25f ? turns : (turns < 0.75f ? 0.5f - turns : turns - 1);
  const float x = kTwoPi * folded, t = x * x;
  const float tail = 1.0f / 5040 - t * (1.0f / 362880 - t * (1.0f / 39916800));
  return x * (1 - t * (1.0f / 6 - t * (1.0f / 120 - t * tail)));
}
PCSSL_SHARED float cosine(float turns) { return sine(turns + 0.25f); }

// Three normal draws by the Box-Muller transform, scaled and clipped.
PCSSL_SHARED Point clipped_normals(const RandomWords& words, float sigma, float clip) {
  const float first = sigma * sqrtf(-2 * logarithm(1 - words.uniform(0)));
  const float second = sigma * sqrtf(-2 * logarithm(1 - words.uniform(2)));
  Point normals{{first * cosine(words.uniform(1)), first * sine(words.uniform(1)),
                 second * cosine(words.uniform(3))}};
  for (int axis = 0; axis < 3; ++axis) normals[axis] = larger(smaller(normals[axis], clip), -clip);
  return normals;
}

struct Linear {
  Point row[3];

  PCSSL_SHARED Point operator()(const Point& p) const {
    Point out;
    for (int i = 0; i < 3; ++i) out[i] = row[i][0] * p[0] + row[i][1] * p[1] + row[i][2] * p[2];
    return out;
  }
  // Follows this map with a right-handed rotation about an axis.
  PCSSL_SHARED void rotate(int axis, float angle) {
    const float c = cosf(angle), s = sinf(angle);
    Point &a = row[(axis + 1) % 3], &b = row[(axis + 2) % 3];
    for (int j = 0; j < 3; ++j) {
      const float first = a[j], second = b[j];
      a[j] = c * first - s * second, b[j] = s * first + c * second;
    }
  }
};

// Flip, scale, rotation and the small perturbing rotation, in that order.
PCSSL_SHARED Linear draw_linear(const Policy& policy, const ViewRandom& random) {
  const RandomWords flip = random.draw(kPose, kFlip), scale = random.draw(kPose, kScale);
  Linear map{};
  for (int axis = 0; axis < 3; ++axis) {
    const float uniform = policy.scale_per_axis > 0 ? scale.uniform(axis) : scale.uniform(0);
    map.row[axis][axis] = (flip.uniform(axis) < policy.flip[axis] ? -1.0f : 1.0f) *
                          between(policy.scale_least, policy.scale_most, uniform);
  }
  const RandomWords turn = random.draw(kPose, kTurn);
  if (policy.rotation > 0) map.rotate(1, kTwoPi * turn.uniform(0));
  if (policy.rotation > 1) {  // Euler angles, with the tilt that makes all rotations equally likely
    map.rotate(0, acosf(1 - 2 * turn.uniform(1)));
    map.rotate(1, kTwoPi * turn.uniform(2));
  }
  const Point angles =
      clipped_normals(random.draw(kPose, kPerturb), policy.perturb_sigma, policy.perturb_clip);
  for (int axis = 0; axis < 3; ++axis) map.rotate(axis, angles[axis]);
  return map;
}

// The translation, relative to the posed points' bounds, plus the absolute shift.
PCSSL_SHARED Point draw_offset(const Policy& policy, const ViewRandom& random, const Box& bounds) {
  const RandomWords translate = random.draw(kPose, kTranslate), shift = random.draw(kPose, kShift);
  Point offset;
  for (int axis = 0; axis < 3; ++axis) {
    const float reach = policy.translate * (bounds.high[axis] - bounds.low[axis]);
    offset[axis] = between(-reach, reach, translate.uniform(axis)) +
                   between(-policy.shift, policy.shift, shift.uniform(axis));
  }
  return offset;
}

PCSSL_SHARED Point draw_jitter(const Policy& policy, const ViewRandom& random, std::uint32_t slot) {
  return clipped_normals(random.draw(kJitter, slot), policy.jitter_sigma, policy.jitter_clip);
}

// The share of slots that point dropout overwrites with slot 0.
PCSSL_SHARED float dropout_rate(const Policy& policy, const ViewRandom& random) {
  return policy.dropout * random.draw(kGates, 0).uniform(2);
}
PCSSL_SHARED bool dropped_out(const ViewRandom& random, std::uint32_t slot, float rate) {
  return random.draw(kDropout, slot).uniform(0) < rate;
}

// What normalisation multiplies by. A single repeated point has no size to divide by.
PCSSL_SHARED float inverse_radius(float largest_square) {
  return largest_square > 0 ? 1 / sqrtf(largest_square) : 1;
}

}  // namespace pcssl
