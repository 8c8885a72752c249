#include "runtime/launch_graph.h"

#include <algorithm>
#include <bit>

namespace fusile::runtime {
namespace {

/// Unlike `==`, this tells -0 from 0, and finds a NaN equal to itself.
bool have_same_bits(std::span<const double> a, std::span<const double> b) {
  const auto bits = [](double real) { return std::bit_cast<uint64_t>(real); };
  return std::ranges::equal(a, b, {}, bits, bits);
}

}  // namespace

void LaunchList::add(const Executable& executable, const LaunchArguments& arguments) {
  buffers_.insert(buffers_.end(), arguments.buffers.begin(), arguments.buffers.end());
  sizes_.insert(sizes_.end(), arguments.sizes.begin(), arguments.sizes.end());
  reals_.insert(reals_.end(), arguments.reals.begin(), arguments.reals.end());
  entries_.push_back({&executable, buffers_.size(), sizes_.size(), reals_.size()});
}

LaunchArguments LaunchList::arguments(size_t i) const {
  const Entry before = i == 0 ? Entry{} : entries_[i - 1];
  const Entry& entry = entries_[i];
  return {std::span(buffers_).first(entry.buffers_end).subspan(before.buffers_end),
          std::span(sizes_).first(entry.sizes_end).subspan(before.sizes_end),
          std::span(reals_).first(entry.reals_end).subspan(before.reals_end), nullptr};
}

bool LaunchList::agrees_at(size_t i, const LaunchList& other) const {
  const LaunchArguments ours = arguments(i), theirs = other.arguments(i);
  return &executable(i) == &other.executable(i) &&
         std::ranges::equal(ours.buffers, theirs.buffers) &&
         std::ranges::equal(ours.sizes, theirs.sizes) && have_same_bits(ours.reals, theirs.reals);
}

bool LaunchList::operator==(const LaunchList& other) const {
  return buffers_ == other.buffers_ && sizes_ == other.sizes_ &&
         have_same_bits(reals_, other.reals_) && entries_ == other.entries_;
}

}  // namespace fusile::runtime
