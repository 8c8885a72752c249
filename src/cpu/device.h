#pragma once

#include "runtime/device.h"

namespace fusile::cpu {

const runtime::Device& device();

}  // namespace fusile::cpu
