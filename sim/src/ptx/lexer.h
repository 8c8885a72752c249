// Splits PTX into words, strings and single punctuation marks.
#pragma once

#include <cstddef>
#include <string_view>

namespace fusile::sim {

class Lexer {
 public:
  explicit Lexer(std::string_view source);

  // The current token, a view into the source. It is empty at the end.
  std::string_view peek() const { return token_; }
  int line() const { return line_; }

  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void skip_line();
  void skip_past(std::string_view token);

  [[noreturn]] void reject(std::string_view expected) const;

 private:
  void advance();
  void skip_blanks();
  size_t token_end() const;

  std::string_view source_;
  std::string_view token_;
  size_t position_ = 0;
  int line_ = 1;
};

}  // namespace fusile::sim
