// Ops made of several primitives, written once for all front ends. No later pass matches them by
// name, so the primitives that they build are what runs. Results have their operand's type, and
// narrow floats are computed in float32.
#pragma once

#include "ir/composites/activations.h"
#include "ir/composites/attention.h"
#include "ir/composites/convolution.h"
#include "ir/composites/division.h"
#include "ir/composites/grid_sample.h"
#include "ir/composites/grouped.h"
#include "ir/composites/norms.h"
#include "ir/composites/pooling.h"
#include "ir/composites/quantised.h"
#include "ir/composites/reductions.h"
#include "ir/composites/resampling.h"
#include "ir/composites/sorting.h"
