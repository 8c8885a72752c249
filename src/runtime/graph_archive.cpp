#include "runtime/graph_archive.h"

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

namespace {

/// Returns the factor that was read, or 0 when writing.
Expr transfer_factor(Archive& archive, const sym::Atom& written) {
  sym::AtomNode atom = written ? *written : sym::AtomNode{};
  archive(atom.kind);
  const bool is_symbol = atom.kind == sym::AtomNode::Kind::Symbol;
  is_symbol ? archive(atom.symbol) : archive(atom.a, atom.b);
  if (!archive.is_reading()) return 0;
  return is_symbol ? Expr(atom.symbol) : sym::apply(atom.kind, atom.a, atom.b);
}

}  // namespace

void transfer(Archive& archive, Expr& e) {
  int64_t constant = e.constant_part();
  size_t terms = e.terms().size();
  archive(constant, terms);
  Expr sum = constant;
  for (size_t i = 0; i < terms; ++i) {
    sym::Term term = archive.is_reading() ? sym::Term{} : e.terms()[i];
    size_t factors = term.factors.size();
    archive(term.coefficient, factors);
    Expr product = term.coefficient;
    for (size_t j = 0; j < factors; ++j)
      product =
          product * transfer_factor(archive, archive.is_reading() ? nullptr : term.factors[j]);
    sum = sum + product;
  }
  if (archive.is_reading()) e = sum;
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
