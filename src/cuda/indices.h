// Index arithmetic on a GPU: 32 bits where that is enough, and no division instruction.
#pragma once

#include "kernel/kernel.h"
#include "kernel/sizes.h"
#include "sym/oracle.h"

namespace fusile::cuda {

/// Whether an index, or an intermediate result in one, may not fit 32 bits.
bool needs_wide_indices(const kernel::Kernel& kernel, sym::Oracle& oracle);

/// Divides by a size through a multiplier that the host works out: parameter d0, d1 and so on.
class IndexPrinter final : public kernel::IndexPrinter {
 public:
  using kernel::IndexPrinter::IndexPrinter;
  const std::vector<sym::Expr>& divisors() const { return divisors_; }

 private:
  std::string atom(const sym::AtomNode& atom) override;

  std::vector<sym::Expr> divisors_;
};

}  // namespace fusile::cuda
