#include "ptx/lexer.h"

#include <algorithm>

#include "error.h"

namespace fusile::sim {
namespace {

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '$' || c == '%' || c == '.';
}

size_t position_after(std::string_view source, std::string_view closer, size_t from) {
  const size_t found = source.find(closer, from);
  return found == std::string_view::npos ? source.size() : found + closer.size();
}

}  // namespace

Lexer::Lexer(std::string_view source) : source_(source) { advance(); }

std::string_view Lexer::next() {
  if (token_.empty()) reject("more text");
  const std::string_view token = token_;
  advance();
  return token;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) reject(text("'", token, "'"));
}

void Lexer::skip_line() {
  const int line = line_;
  while (!token_.empty() && line_ == line) advance();
}

void Lexer::skip_past(std::string_view token) {
  while (!accept(token)) next();
}

void Lexer::reject(std::string_view expected) const {
  fail(Status::kInvalidPtx, "PTX line ", line_, ": expected ", expected, " but found '", token_,
       "'");
}

void Lexer::advance() {
  skip_blanks();
  const size_t end = token_end();
  token_ = source_.substr(position_, end - position_);
  position_ = end;
}

void Lexer::skip_blanks() {
  while (position_ < source_.size()) {
    const std::string_view rest = source_.substr(position_);
    size_t end = position_ + 1;
    if (rest.starts_with("//")) {
      end = position_after(source_, "\n", position_);
    } else if (rest.starts_with("/*")) {
      end = position_after(source_, "*/", position_ + 2);
    } else if (static_cast<unsigned char>(rest[0]) > ' ') {
      return;
    }
    line_ += static_cast<int>(std::count(source_.begin() + position_, source_.begin() + end, '\n'));
    position_ = end;
  }
}

size_t Lexer::token_end() const {
  if (position_ == source_.size()) return position_;
  if (source_[position_] == '"') return position_after(source_, "\"", position_ + 1);
  size_t end = position_;
  while (end < source_.size()) {
    if (is_word_character(source_[end])) {
      ++end;
    } else if (source_.substr(end).starts_with("::")) {
      end += 2;
    } else {
      break;
    }
  }
  return std::max(end, position_ + 1);
}

}  // namespace fusile::sim
