// Augmented views of a batch of stored clouds, in one launch.
#pragma once

#include "common/launch.h"

namespace pcssl {

// A row of the policy tensor, in the order of pcssl.ops.views.Policy. Switches are 0 or 1.
struct Policy {
  float crop_probability, crop_least, crop_most, crop_aspect, crop_vertical;
  float drop_probability, drop_least, drop_most;
  float boxes_on_points, min_kept, normalize;
  float flip[3];
  float scale_least, scale_most, scale_per_axis;
  float rotation;  // 0: none; 1: about y; 2: any
  float perturb_sigma, perturb_clip, translate, shift, jitter_sigma, jitter_clip, dropout;
};
constexpr Index kPolicyFields = sizeof(Policy) / sizeof(float);

struct Views {
  const float* stored;     // (S, P, 3)
  const Index* batch;      // (B): which stored clouds
  const bool* hard;        // (B): which policy
  const Policy* policies;  // easy, hard
  const Index* step;
  std::uint64_t seed;
  Index first_position;  // of this shard in the global batch
  Index stored_clouds, stored_points, clouds, views, points;
  float* xyz;     // (V, B, N, 3)
  Index* source;  // (V, B, N): the stored point behind each one
  float* linear;  // (V, B, 3, 3): flip, scale and rotations, as applied to a column vector
};
void run(const Views&, const Launch&);

}  // namespace pcssl
