// Graphs and plans as bytes, for caches. Only the build that wrote them reads them back, and it
// trusts them.
#pragma once

#include <map>
#include <variant>

#include "ir/graph.h"

namespace fusile::runtime {

/// Either writes or reads, so that one function describes a type for both. Equal strings are
/// written once.
class Archive {
 public:
  Archive() = default;
  explicit Archive(std::string_view bytes) : is_reading_(true), unread_(bytes) {}

  bool is_reading() const { return is_reading_; }
  const std::string& bytes() const { return written_; }

  /// Reads into values that are new.
  template <class... Values>
  void operator()(Values&... values) {
    (one(values), ...);
  }

 private:
  void one(int64_t& number);
  void one(std::string& text);
  void one(sym::Expr& e);

  template <class T>
  void one(T& x) {
    if constexpr (std::is_enum_v<T> || std::is_integral_v<T>) {
      auto number = static_cast<int64_t>(x);
      one(number);
      if (is_reading_) x = static_cast<T>(number);
    } else {
      transfer(*this, x);
    }
  }
  template <class T>
  void one(std::vector<T>& list) {
    size_t size = list.size();
    one(size);
    if (is_reading_) list.resize(size);
    for (T& element : list) one(element);
  }
  template <class T>
  void one(std::optional<T>& x) {
    bool is_there = x.has_value();
    one(is_there);
    if (is_there) one(x ? *x : x.emplace());
  }
  template <class A, class B>
  void one(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class A, class B>
  void one(std::variant<A, B>& either) {
    size_t which = either.index();
    one(which);
    if (which != either.index()) either.template emplace<B>();
    std::visit([&](auto& x) { one(x); }, either);
  }

  sym::Expr factor(const sym::Atom& written);

  bool is_reading_ = false;
  std::string written_;
  std::string_view unread_;
  std::map<std::string, int64_t> numbers_;  // of the strings that have been written
  std::vector<std::string_view> strings_;   // that have been read
};

/// Describes a struct. Naming every field makes a new one an error here, until it is added.
#define FUSILE_FIELDS(Type, ...)                                       \
  inline void transfer(::fusile::runtime::Archive& archive, Type& x) { \
    auto& [__VA_ARGS__] = x;                                           \
    archive(__VA_ARGS__);                                              \
  }

FUSILE_FIELDS(sym::Symbol, kind, id)
FUSILE_FIELDS(sym::Cond, expr, relation)
FUSILE_FIELDS(sym::Definition, symbol, value)
FUSILE_FIELDS(ir::Literal, dtype, bits)
void transfer(Archive& archive, ir::Text& text);

std::string to_bytes(const ir::Graph& graph);
ir::Graph graph_from(std::string_view bytes);

}  // namespace fusile::runtime
