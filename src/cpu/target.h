#pragma once

#include "runtime/target.h"

namespace fusile::cpu {

const runtime::Target& target();

}  // namespace fusile::cpu
