#include "ptx/syntax.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "ptx/lexer.h"

namespace fusile::sim::syntax {
namespace {

bool is_number(std::string_view token) {
  return !token.empty() && token[0] >= '0' && token[0] <= '9';
}

bool is_name(std::string_view token) {
  if (token.empty()) return false;
  const char c = token[0];
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '%';
}

std::optional<Space> space_directive(std::string_view token) {
  return token.starts_with('.') ? space_named(token.substr(1)) : std::nullopt;
}

class Parser {
 public:
  explicit Parser(std::string_view source) : lexer_(source) {}

  Module module() {
    Module module;
    while (!lexer_.peek().empty()) {
      if (skip_annotation()) continue;
      if (lexer_.accept(".target")) {
        module.target = lexer_.next();
        while (lexer_.accept(",")) lexer_.next();
        continue;
      }
      const bool is_extern = lexer_.accept(".extern");
      if (lexer_.accept(".visible") || lexer_.accept(".weak")) continue;
      if (lexer_.peek() == ".entry" || lexer_.peek() == ".func") {
        if (auto defined = function()) module.functions.push_back(std::move(*defined));
        continue;
      }
      for (Variable& declared : declaration()) {
        declared.is_extern = is_extern;
        module.variables.push_back(std::move(declared));
      }
    }
    if (module.target.empty()) lexer_.reject("a .target directive");
    return module;
  }

 private:
  // Directives that do not bear on what the code computes.
  bool skip_annotation() {
    const std::string_view token = lexer_.peek();
    if (token == ".version" || token == ".address_size") {
      lexer_.next();
      lexer_.next();
    } else if (token == ".loc" || token == ".file") {
      lexer_.skip_line();
    } else if (token == ".pragma") {
      lexer_.skip_past(";");
    } else if (token == ".section") {
      lexer_.skip_past("}");
    } else {
      return false;
    }
    return true;
  }

  std::string_view name() {
    if (!is_name(lexer_.peek())) lexer_.reject("a name");
    return lexer_.next();
  }

  // Floating-point literals (0f..., 0d...) yield their bits.
  uint64_t number() {
    const bool negative = lexer_.accept("-");
    std::string_view digits = lexer_.peek();
    if (digits.ends_with('U')) digits.remove_suffix(1);
    int base = 10;
    if (digits.size() > 2 && digits[0] == '0' &&
        std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos) {
      base = 16;
      digits.remove_prefix(2);
    }
    uint64_t value = 0;
    const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (parsed.ec != std::errc{} || parsed.ptr != digits.data() + digits.size()) {
      lexer_.reject("an integer or a hexadecimal float");
    }
    lexer_.next();
    return negative ? 0 - value : value;
  }

  Term term(int group) {
    Term term;
    term.group = group;
    term.negated = lexer_.accept("!");
    if (lexer_.accept("generic")) {
      lexer_.expect("(");
      term.name = name();
      lexer_.expect(")");
    } else if (is_number(lexer_.peek()) || lexer_.peek() == "-") {
      term.number = number();
    } else {
      term.name = name();
    }
    while (lexer_.accept("+") || lexer_.peek() == "-") term.number += number();
    return term;
  }

  // Appends the terms of one operand, however they are bracketed.
  void operand(int group, std::vector<Term>& terms) {
    for (const auto& [open, close] : {std::pair{"{", "}"}, {"[", "]"}, {"(", ")"}}) {
      if (!lexer_.accept(open)) continue;
      while (!lexer_.accept(close)) {
        operand(group, terms);
        lexer_.accept(",");
      }
      return;
    }
    terms.push_back(term(group));
    if (lexer_.accept("|")) terms.push_back(term(group));
  }

  // The directives before a variable's name.
  Variable variable_head() {
    Variable head;
    const std::optional<Space> space = space_directive(lexer_.peek());
    if (!space) lexer_.reject("a declaration");
    head.space = *space;
    lexer_.next();
    bool describes_pointee = false;
    while (lexer_.peek().starts_with('.')) {
      if (lexer_.accept(".ptr")) {
        describes_pointee = true;
      } else if (lexer_.accept(".align")) {
        const uint64_t alignment = number();
        if (!std::has_single_bit(alignment)) lexer_.reject("an alignment that is a power of two");
        if (!describes_pointee) head.alignment = alignment;
      } else if (const Type type = type_named(lexer_.peek().substr(1))) {
        head.type = type;
        lexer_.next();
      } else if (describes_pointee) {
        lexer_.next();
      } else {
        lexer_.reject("a type");
      }
    }
    head.bytes = head.type.bytes();
    head.alignment = std::max(head.alignment, head.bytes);
    return head;
  }

  Variable named(Variable variable) {
    variable.name = name();
    if (lexer_.accept("<")) {
      variable.family_size = number();
      lexer_.expect(">");
    }
    while (lexer_.accept("[")) {
      variable.bytes *= lexer_.peek() == "]" ? 0 : number();
      lexer_.expect("]");
    }
    if (lexer_.accept("=")) operand(0, variable.initial_values);
    variable.bytes =
        std::max<uint64_t>(variable.bytes, variable.initial_values.size() * variable.type.bytes());
    return variable;
  }

  std::vector<Variable> declaration() {
    const Variable head = variable_head();
    std::vector<Variable> variables;
    do {
      variables.push_back(named(head));
    } while (lexer_.accept(","));
    lexer_.expect(";");
    return variables;
  }

  std::vector<Variable> parameter_list() {
    std::vector<Variable> parameters;
    if (!lexer_.accept("(")) return parameters;
    while (!lexer_.accept(")")) {
      parameters.push_back(named(variable_head()));
      lexer_.accept(",");
    }
    return parameters;
  }

  uint64_t product() {
    uint64_t value = number();
    while (lexer_.accept(",")) value *= number();
    return value;
  }

  LaunchBounds launch_bounds() {
    LaunchBounds bounds;
    while (lexer_.peek().starts_with('.')) {
      if (lexer_.accept(".maxntid")) {
        bounds.max_threads = product();
      } else if (lexer_.accept(".reqntid")) {
        bounds.required_threads = product();
      } else if (lexer_.accept(".minnctapersm")) {
        bounds.min_blocks = std::max<uint64_t>(number(), 1);
      } else if (lexer_.accept(".maxnreg")) {
        bounds.max_registers = number();
      } else if (lexer_.accept(".reqnctapercluster")) {
        for (uint32_t& extent : bounds.cluster) {
          extent = static_cast<uint32_t>(number());
          if (!lexer_.accept(",")) break;
        }
      } else if (!lexer_.accept(".noreturn") && !lexer_.accept(".explicitcluster")) {
        lexer_.reject("a function body");
      }
    }
    return bounds;
  }

  std::optional<Function> function() {
    Function function;
    function.is_kernel = lexer_.next() == ".entry";
    function.results = parameter_list();
    function.name = name();
    function.parameters = parameter_list();
    function.bounds = launch_bounds();
    if (lexer_.accept(";")) return std::nullopt;
    function.body = scope();
    return function;
  }

  std::vector<Statement> scope() {
    lexer_.expect("{");
    std::vector<Statement> body;
    while (!lexer_.accept("}")) {
      if (!skip_annotation() && !lexer_.accept(";")) body.push_back(statement());
    }
    return body;
  }

  Statement statement() {
    Statement statement;
    statement.line = lexer_.line();
    if (lexer_.peek() == "{") {
      statement.form = Statement::Form::kScope;
      statement.body = scope();
    } else if (lexer_.peek().starts_with('.')) {
      statement.form = Statement::Form::kDeclaration;
      statement.variables = declaration();
    } else {
      instruction_or_label(statement);
    }
    return statement;
  }

  void instruction_or_label(Statement& statement) {
    const auto start = lexer_.peek().begin();
    if (lexer_.accept("@")) statement.guard = term(0);
    statement.name = name();
    if (lexer_.accept(":")) {
      statement.form = Statement::Form::kLabel;
      return;
    }
    if (lexer_.peek() != ";") {
      int group = 0;
      do {
        operand(group++, statement.terms);
      } while (lexer_.accept(","));
    }
    statement.source = {start, lexer_.peek().begin()};
    lexer_.expect(";");
  }

  Lexer lexer_;
};

}  // namespace

Module parse(std::string_view source) { return Parser(source).module(); }

}  // namespace fusile::sim::syntax
