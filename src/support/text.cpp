#include "support/text.h"

namespace fusile {

std::string fill(std::string_view pattern, const std::vector<std::string>& arguments) {
  std::string out;
  for (const std::string& argument : arguments) {
    const size_t at = pattern.find("{}");
    if (at == std::string_view::npos) break;
    out.append(pattern.substr(0, at)).append(argument);
    pattern.remove_prefix(at + 2);
  }
  return out.append(pattern);
}

void Writer::close(std::string_view after) {
  --depth_;
  put("}" + std::string(after));
}

void Writer::append(const Writer& other) {
  for (std::string_view rest = other.text_; !rest.empty();) {
    const size_t end = rest.find('\n');
    put(rest.substr(0, end));
    rest.remove_prefix(end + 1);
  }
}

void Writer::put(std::string_view line) {
  if (!line.empty()) text_.append(2 * depth_, ' ').append(line);
  text_ += '\n';
}

}  // namespace fusile
