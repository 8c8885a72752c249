#include "exporter/elf.h"

#include <elf.h>

#include <algorithm>

#include "support/error.h"

namespace fusile::exporter {
namespace {

constexpr uint32_t kPackedRelocations = 19;  // SHT_RELR, which older headers lack

template <class Entry>
std::vector<Entry> table(std::string_view library, size_t offset, size_t count) {
  const std::string_view bytes = library.substr(offset, count * sizeof(Entry));
  std::vector<Entry> entries(bytes.size() / sizeof(Entry));
  std::copy_n(bytes.begin(), entries.size() * sizeof(Entry),
              reinterpret_cast<char*>(entries.data()));
  return entries;
}

template <class Entry>
std::vector<Entry> table(std::string_view library, const Elf64_Shdr& section) {
  return table<Entry>(library, section.sh_offset, section.sh_size / sizeof(Entry));
}

[[noreturn]] void refuse(const std::string& need) {
  throw Error(
      "the C++ compiler made a kernel that needs {}, which an exported model cannot have. Set CXX "
      "to g++ or clang++ with no flags.",
      need);
}

struct Symbols {
  std::vector<Elf64_Sym> all;
  const char* names = nullptr;

  std::string name_of(const Elf64_Sym& symbol) const { return names + symbol.st_name; }

  std::optional<int64_t> address_of(std::string_view name) const {
    for (const Elf64_Sym& symbol : all) {
      if (symbol.st_shndx != SHN_UNDEF && name_of(symbol) == name) return symbol.st_value;
    }
    return std::nullopt;
  }
};

model::Relocation relocation_for(const Elf64_Rela& entry, const Symbols& symbols) {
  model::Relocation relocation{static_cast<int64_t>(entry.r_offset), entry.r_addend};
  switch (ELF64_R_TYPE(entry.r_info)) {
    case R_X86_64_RELATIVE:
    case R_AARCH64_RELATIVE:
      return relocation;
    case R_X86_64_64:
    case R_X86_64_GLOB_DAT:
    case R_X86_64_JUMP_SLOT:
    case R_AARCH64_ABS64:
    case R_AARCH64_GLOB_DAT:
    case R_AARCH64_JUMP_SLOT:
      break;
    default:
      refuse(format("relocations of type {}", ELF64_R_TYPE(entry.r_info)));
  }
  const Elf64_Sym& symbol = symbols.all.at(ELF64_R_SYM(entry.r_info));
  if (symbol.st_shndx == SHN_UNDEF) relocation.function = symbols.name_of(symbol);
  relocation.addend += static_cast<int64_t>(symbol.st_value);
  return relocation;
}

}  // namespace

model::CpuCode code_in(std::string_view library, std::string_view entry) {
  const Elf64_Ehdr header = table<Elf64_Ehdr>(library, 0, 1).at(0);
  model::CpuCode code;
  for (const Elf64_Phdr& segment : table<Elf64_Phdr>(library, header.e_phoff, header.e_phnum)) {
    if (segment.p_type == PT_TLS) refuse("thread-local storage");
    if (segment.p_type != PT_LOAD) continue;
    code.segments.push_back({static_cast<int64_t>(segment.p_vaddr),
                             static_cast<int64_t>(segment.p_memsz), (segment.p_flags & PF_X) != 0,
                             library.substr(segment.p_offset, segment.p_filesz)});
  }

  const auto sections = table<Elf64_Shdr>(library, header.e_shoff, header.e_shnum);
  Symbols symbols;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_DYNSYM) continue;
    symbols = {table<Elf64_Sym>(library, section),
               library.data() + sections.at(section.sh_link).sh_offset};
  }
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_INIT_ARRAY) refuse("constructors");
    if (section.sh_type == kPackedRelocations) refuse("packed relocations");
    if (section.sh_type != SHT_RELA) continue;
    for (const Elf64_Rela& relocation : table<Elf64_Rela>(library, section))
      code.relocations.push_back(relocation_for(relocation, symbols));
  }
  code.entry = symbols.address_of(entry).value();
  code.routine_table = symbols.address_of("shared_routines").value_or(0);
  return code;
}

}  // namespace fusile::exporter
