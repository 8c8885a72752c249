#include "runtime/archive.h"

namespace fusile::runtime {
namespace {

/// An item's first byte holds the major type and, if it is below this, the argument. This value and
/// the next three mean that the argument follows in 1, 2, 4 or 8 bytes.
constexpr uint64_t kFollows = 24;

}  // namespace

void Archive::one(int64_t& number) {
  if (!is_reading_)
    return number < 0 ? write_head(Major::Negative, ~number) : write_head(Major::Positive, number);
  const bool is_negative = is_next(Major::Negative);
  number = static_cast<int64_t>(read_head(is_negative ? Major::Negative : Major::Positive));
  expect(number >= 0, "a number is out of range");
  if (is_negative) number = ~number;
}

void Archive::one(std::string& text) {
  const bool are_numbered = repeats_ == Repeats::Numbered;
  if (!is_reading_) {
    if (are_numbered) {
      const auto [found, is_new] = numbers_.try_emplace(text, std::ssize(numbers_));
      if (!is_new) return write_head(Major::Positive, found->second);
    }
    write_head(Major::Text, text.size());
    written_ += text;
  } else if (are_numbered && is_next(Major::Positive)) {
    const uint64_t number = read_head(Major::Positive);
    expect(number < texts_.size(), "a number is out of range");
    text = texts_[number];
  } else {
    const std::string_view read = take(read_head(Major::Text));
    if (are_numbered) texts_.push_back(read);
    text = read;
  }
}

void Archive::one(std::string_view& bytes) {
  if (is_reading_) {
    bytes = take(read_head(Major::Bytes));
    return;
  }
  write_head(Major::Bytes, bytes.size());
  written_ += bytes;
}

uint64_t Archive::array(size_t written_size) {
  if (is_reading_) return read_head(Major::Array);
  write_head(Major::Array, written_size);
  return written_size;
}

void Archive::write_head(Major major, uint64_t argument) {
  const uint64_t type = static_cast<uint64_t>(major) << 5;
  if (argument < kFollows) return written_.push_back(static_cast<char>(type | argument));
  int log_bytes = 0;
  while (log_bytes < 3 && argument >> (8 << log_bytes) != 0) ++log_bytes;
  written_ += static_cast<char>(type | (kFollows + log_bytes));
  for (int byte = 1 << log_bytes; byte-- > 0;) written_ += static_cast<char>(argument >> 8 * byte);
}

uint64_t Archive::read_head(Major major) {
  const bool fits = is_next(major);
  const uint64_t first = take(1)[0] & 31;
  expect(fits && first < kFollows + 4, "a field has the wrong type");
  if (first < kFollows) return first;
  uint64_t argument = 0;
  for (const char byte : take(1 << (first - kFollows)))
    argument = argument << 8 | static_cast<uint8_t>(byte);
  return argument;
}

bool Archive::is_next(Major major) const {
  return !unread_.empty() && static_cast<uint8_t>(unread_[0]) >> 5 == static_cast<int>(major);
}

std::string_view Archive::take(uint64_t bytes) {
  expect(bytes <= unread_.size(), "a record ends too soon");
  const std::string_view taken = unread_.substr(0, bytes);
  unread_.remove_prefix(bytes);
  return taken;
}

}  // namespace fusile::runtime
