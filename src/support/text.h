// Text building: `format` for messages, `Writer` for indented source code.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace fusile {

inline std::string to_string(std::string_view text) { return std::string(text); }

template <std::integral T>
std::string to_string(T value) {
  return std::to_string(value);
}

/// Joins `show(item)` for each item.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string out;
  std::string_view between;
  for (const auto& item : items) {
    out.append(between).append(show(item));
    between = separator;
  }
  return out;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return to_string(item); });
}

template <class T>
std::string to_string(const std::vector<T>& items) {
  return "[" + join(items, ", ") + "]";
}

/// Replaces each `{}` in turn. Other braces are plain text, and so are the arguments.
std::string fill(std::string_view pattern, const std::vector<std::string>& arguments);

/// Arguments are shown by their `to_string`.
template <class... Args>
std::string format(std::string_view pattern, const Args&... args) {
  return fill(pattern, {to_string(args)...});
}

class Writer {
 public:
  template <class... Args>
  void line(std::string_view pattern, const Args&... args) {
    put(fusile::format(pattern, args...));
  }

  /// Writes the line and an opening brace, and indents until `close`.
  template <class... Args>
  void open(std::string_view pattern, const Args&... args) {
    put(pattern.empty() ? "{" : fusile::format(pattern, args...) + " {");
    ++depth_;
  }

  void close(std::string_view after = "");
  /// Adds the lines of another writer at the current depth.
  void append(const Writer& other);
  const std::string& text() const { return text_; }

 private:
  void put(std::string_view line);

  std::string text_;
  size_t depth_ = 0;
};

}  // namespace fusile
