#include "runtime/archive.h"

#include "support/error.h"

namespace fusile::runtime {

using sym::Expr;

FUSILE_FIELDS(ir::Node, kind, dtype, shape, operands, op, dims, index, strides, literal, slot,
              wraps, boundary, tf32, streamed, frozen, origin, context)
FUSILE_FIELDS(ir::Argument, kind, dtype, rank, first_symbol, value)
FUSILE_FIELDS(ir::Weight, dtype, shape, strides)
FUSILE_FIELDS(ir::Requirement, cond, message, values)
FUSILE_FIELDS(ir::Alternative, call, own, kind, prefers_library)
FUSILE_FIELDS(ir::Output, value, strides)
FUSILE_FIELDS(ir::Update, argument, value)
FUSILE_FIELDS(ir::Graph, nodes, arguments, weights, definitions, requirements, pinned, alternatives,
              outputs, updates, size_outputs, symbol_count, deterministic)

// In signed LEB128.
void Archive::one(int64_t& number) {
  if (!is_reading_) {
    int64_t rest = number;
    for (; rest < -64 || rest > 63; rest >>= 7) written_ += static_cast<char>(rest | 128);
    written_ += static_cast<char>(rest & 127);
    return;
  }
  uint64_t bits = 0;
  for (int shift = 0;; shift += 7) {
    ensure(!unread_.empty() && shift < 64, "an archive is whole");
    const auto byte = static_cast<uint8_t>(unread_[0]);
    unread_.remove_prefix(1);
    const bool is_last = byte < 128;
    bits |= static_cast<uint64_t>(is_last && byte >= 64 ? byte - 128 : byte & 127) << shift;
    if (is_last) break;
  }
  number = static_cast<int64_t>(bits);
}

// Its number, and then the text itself if that is new.
void Archive::one(std::string& text) {
  int64_t number = 0, length = std::ssize(text);
  if (!is_reading_) {
    const auto [found, is_new] = numbers_.try_emplace(text, std::ssize(numbers_));
    one(number = found->second);
    if (!is_new) return;
    one(length);
    written_ += text;
    return;
  }
  one(number);
  if (number == std::ssize(strings_)) {
    one(length);
    strings_.push_back(unread_.substr(0, length));
    unread_ = unread_.substr(length);
  }
  text = strings_.at(number);
}

void Archive::one(Expr& e) {
  int64_t constant = e.constant_part();
  size_t terms = e.terms().size();
  (*this)(constant, terms);
  Expr sum = constant;
  for (size_t i = 0; i < terms; ++i) {
    sym::Term term = is_reading_ ? sym::Term{} : e.terms()[i];
    size_t factors = term.factors.size();
    (*this)(term.coefficient, factors);
    Expr product = term.coefficient;
    for (size_t j = 0; j < factors; ++j)
      product = product * factor(is_reading_ ? nullptr : term.factors[j]);
    sum = sum + product;
  }
  if (is_reading_) e = sum;
}

/// Gives the one that it has read, or else 0.
Expr Archive::factor(const sym::Atom& written) {
  sym::AtomNode atom = written ? *written : sym::AtomNode{};
  one(atom.kind);
  const bool is_symbol = atom.kind == sym::AtomNode::Kind::Symbol;
  is_symbol ? one(atom.symbol) : (*this)(atom.a, atom.b);
  if (!is_reading_) return 0;
  return is_symbol ? Expr(atom.symbol) : sym::apply(atom.kind, atom.a, atom.b);
}

void transfer(Archive& archive, ir::Text& text) {
  std::optional<std::string> plain = text ? std::optional(*text) : std::nullopt;
  archive(plain);
  if (archive.is_reading() && plain) text = std::make_shared<const std::string>(*std::move(plain));
}

std::string to_bytes(const ir::Graph& graph) {
  Archive archive;
  archive(const_cast<ir::Graph&>(graph));  // Writing changes nothing.
  return archive.bytes();
}

ir::Graph graph_from(std::string_view bytes) {
  ir::Graph graph;
  Archive{bytes}(graph);
  return graph;
}

}  // namespace fusile::runtime
