// A plan is data: guards, buffers and steps over the call's size symbols, with no pointer into the
// graph.
#pragma once

#include <variant>

#include "ir/dtype.h"
#include "runtime/executable.h"

namespace fusile::runtime {

/// Buffers other than arguments must start at a multiple of 16 bytes.
struct Buffer {
  enum class Source : uint8_t {
    Argument,  // tensor argument `argument`
    Weight,    // weight number `argument`
    Prepared,  // stored by one of the preparations
    Fresh,     // allocated at the first step that uses it
    Result,    // allocated by the library call that returns it, with these strides
  };
  Source source = Source::Fresh;
  int argument = -1;
  ir::DType dtype = ir::DType::F32;
  std::vector<sym::Expr> shape, strides;

  bool is_frozen() const { return source == Source::Weight || source == Source::Prepared; }
};

/// A strided view of a buffer, in elements. Its strides are not negative, unless it is the whole
/// of an argument.
struct Operand {
  int buffer;
  std::vector<sym::Expr> shape, strides;
  sym::Expr offset;
};

struct Launch {
  std::shared_ptr<Executable> executable;
  std::vector<int> buffers;
  std::vector<int> reals;  // argument numbers

  std::vector<int> written;  // those of `buffers` that it stores to

  // For reports.
  std::vector<int> origins;  // of the nodes that it computes
  /// (buffer, origin) for each buffer that holds the elements of an op's result, in any order.
  std::vector<std::pair<int, int>> results;
  sym::Expr bytes;       // read and written, counting each element once
  std::string boundary;  // why it is not part of an earlier kernel
};

struct Call {
  int callee;
  std::vector<Operand> operands;
  std::vector<sym::Expr> sizes;
  std::vector<int> results;  // buffers, by Result slot; -1 or absent where nothing uses one
  int origin;
};

/// The values of expressions that are all constants.
std::vector<int64_t> constants(const std::vector<sym::Expr>& list);
/// The size of a frozen buffer.
size_t constant_bytes(const Buffer& buffer);

struct Plan {
  std::vector<sym::Definition> definitions;  // of further symbols
  std::vector<sym::Cond> guards;
  /// The symbols that were compiled in as constants only for speed.
  std::vector<int> pinned;
  std::vector<Buffer> buffers;
  /// These run once for each set of weights. All their sizes are constants.
  std::vector<Launch> preparations;
  std::vector<std::variant<Launch, Call>> steps;
  /// A buffer of its own for each output, Fresh or Result. No step uses an empty output.
  std::vector<int> outputs;
  std::vector<sym::Expr> size_outputs;
};

}  // namespace fusile::runtime
