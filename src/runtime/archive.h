// Records as bytes, in the part of CBOR (RFC 8949) that has integers, strings and arrays.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "support/error.h"

namespace fusile::runtime {

/// Either writes or reads, so that one function describes a type for both directions. Reading is
/// safe on any input, and takes memory in proportion to the input unless repeats are numbered.
class Archive {
 public:
  class Malformed : public Error {
   public:
    using Error::Error;
  };
  /// Whether a repeated text is written as the number of its first occurrence, or in full.
  enum class Repeats : uint8_t { Numbered, WrittenOut };

  explicit Archive(Repeats repeats = Repeats::Numbered) : repeats_(repeats) {}
  explicit Archive(std::string_view bytes, Repeats repeats = Repeats::Numbered)
      : is_reading_(true), repeats_(repeats), unread_(bytes) {}

  bool is_reading() const { return is_reading_; }
  const std::string& bytes() const { return written_; }

  /// Transfers the values in sequence. When reading, they must be newly constructed.
  template <class... Values>
  void operator()(Values&... values) {
    (one(values), ...);
  }

  /// Transfers the fields as one array.
  template <class... Fields>
  void record(Fields&... fields) {
    expect(array(sizeof...(Fields)) == sizeof...(Fields), "a record has the wrong fields");
    (one(fields), ...);
  }

 private:
  enum class Major : uint8_t { Positive, Negative, Bytes, Text, Array };

  void one(int64_t& number);
  void one(std::string& text);
  /// A byte string. One that is read points into the archive's bytes.
  void one(std::string_view& bytes);

  template <class T>
  void one(T& x) {
    if constexpr (std::is_enum_v<T>) {
      auto number = static_cast<std::underlying_type_t<T>>(x);
      one(number);
      if (is_reading_) x = static_cast<T>(number);
    } else if constexpr (std::is_integral_v<T>) {
      auto number = static_cast<int64_t>(x);
      one(number);
      if (is_reading_) x = static_cast<T>(number);
      expect(static_cast<int64_t>(x) == number, "a number is out of range");
    } else {
      transfer(*this, x);
    }
  }
  template <class T>
  void one(std::vector<T>& list) {
    const uint64_t size = array(list.size());
    for (size_t i = 0; i < size; ++i) one(i < list.size() ? list[i] : list.emplace_back());
  }
  template <class T>
  void one(std::optional<T>& x) {
    const uint64_t size = array(x ? 1 : 0);
    expect(size <= 1, "a record has the wrong fields");
    if (size == 1) one(x ? *x : x.emplace());
  }
  template <class A, class B>
  void one(std::pair<A, B>& pair) {
    record(pair.first, pair.second);
  }
  template <class A, class B>
  void one(std::variant<A, B>& either) {
    size_t which = either.index();
    one(which);
    if (which != either.index()) either.template emplace<B>();
    std::visit([&](auto& x) { one(x); }, either);
  }

  /// Starts an array, and gives its size.
  uint64_t array(size_t written_size);
  void write_head(Major major, uint64_t argument);
  uint64_t read_head(Major major);
  bool is_next(Major major) const;
  std::string_view take(uint64_t bytes);
  static void expect(bool holds, const char* fault) {
    if (!holds) throw Malformed(fault);
  }

  bool is_reading_ = false;
  Repeats repeats_;
  std::string written_;
  std::string_view unread_;
  std::map<std::string, int64_t> numbers_;  // of the texts that have been written
  std::vector<std::string_view> texts_;     // that have been read
};

/// Describes a struct. It binds every field by name, so a new field is a compile error until it is
/// listed.
#define FUSILE_FIELDS(Type, ...)                                       \
  inline void transfer(::fusile::runtime::Archive& archive, Type& x) { \
    auto& [__VA_ARGS__] = x;                                           \
    archive.record(__VA_ARGS__);                                       \
  }

}  // namespace fusile::runtime
