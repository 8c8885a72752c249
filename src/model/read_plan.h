#pragma once

#include "model/model_file.h"
#include "runtime/plan.h"

namespace fusile::model {

using KernelLoader = std::function<std::unique_ptr<runtime::Executable>(const Launch&)>;

/// The plan as the runtime has it, with a symbol for each slot of `arithmetic` that is no constant.
/// Raises a LoadError if its parts do not fit each other and the manifest.
runtime::Plan read_plan(const ModelFile& file, const Target& target, const Plan& stored,
                        const runtime::Arithmetic& arithmetic, const KernelLoader& load);

}  // namespace fusile::model
