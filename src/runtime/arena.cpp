#include "runtime/arena.h"

#include <algorithm>

namespace fusile::runtime {

ArenaLayout lay_out(std::span<const Lifetime> buffers) {
  struct Taken {
    size_t begin, end;
    int last;
  };
  std::vector<Taken> taken;  // by address
  ArenaLayout layout;
  layout.offsets.reserve(buffers.size());
  for (const Lifetime& buffer : buffers) {
    std::erase_if(taken, [&](const Taken& other) { return other.last < buffer.first; });
    // Padding keeps buffers whose sizes are powers of two from mapping to the same cache sets.
    const size_t bytes =
        (buffer.bytes + 2 * kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
    size_t offset = 0;
    auto next = taken.begin();
    for (; next != taken.end() && next->begin < offset + bytes; ++next) offset = next->end;
    taken.insert(next, {offset, offset + bytes, buffer.last});
    layout.offsets.push_back(offset);
    layout.bytes = std::max(layout.bytes, offset + bytes);
  }
  return layout;
}

}  // namespace fusile::runtime
