// CUDA. EdgeConv's kernels for clouds of which a few channels fit in shared memory.
#pragma once

#include "edge_conv/edge_conv.h"

namespace pcssl {

// These return false, having done nothing, if the clouds do not fit.
bool run_resident(const EdgeReduce&, const Launch&);
bool run_resident(const EdgeGradient&, const Launch&);

}  // namespace pcssl
