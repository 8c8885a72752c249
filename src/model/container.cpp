#include "model/container.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <numeric>
#include <system_error>

#include "model/checksum.h"
#include "model/errors.h"

namespace fusile::model {
namespace {

using Cause = LoadError::Cause;

// Where the fields of a ustar header start.
constexpr size_t kMode = 100, kOwner = 108, kGroup = 116, kSize = 124, kTime = 136, kSum = 148,
                 kType = 156, kMagic = 257, kMagicVersion = 263;

/// In octal with a closing zero byte, or in GNU tar's base 256 where that is too short.
void put_number(std::string& header, size_t start, size_t width, int64_t number) {
  const bool is_octal = number >> 3 * (width - 1) == 0;
  for (size_t i = is_octal ? width - 1 : width; i-- > 0; number >>= is_octal ? 3 : 8)
    header[start + i] = static_cast<char>(is_octal ? '0' + number % 8 : number % 256);
  if (!is_octal) header[start] = '\x80';
}

LoadError unreadable(const std::string& path) {
  return {Cause::Unreadable, "cannot read {}: {}.", path, std::generic_category().message(errno)};
}

}  // namespace

std::string member_header(std::string_view name, int64_t bytes) {
  std::string header(name);
  header.resize(kBlockBytes);
  put_number(header, kMode, 8, 0644);
  put_number(header, kOwner, 8, 0);
  put_number(header, kGroup, 8, 0);
  put_number(header, kSize, 12, bytes);
  put_number(header, kTime, 12, 0);
  header[kType] = '0';
  header.replace(kMagic, 5, "ustar").replace(kMagicVersion, 2, "00").replace(kSum, 8, 8, ' ');
  const auto add = [](int64_t sum, char byte) { return sum + static_cast<uint8_t>(byte); };
  put_number(header, kSum, 7, std::accumulate(header.begin(), header.end(), int64_t{0}, add));
  header[kSum + 6] = '\0';
  return header;
}

std::string label_member(const Label& label) {
  std::string member = member_header(kLabelName, kBlockBytes) + encode(kVersion, label);
  member.resize(kLabelBytes);
  return member;
}

std::optional<int64_t> checksum_for(const runtime::File& file, const Label& label) {
  return checksum(file, kLabelBytes, label.file_bytes, xxh64(encode(label.manifest)));
}

Container::Container(const std::string& path) : path_(path) {
  const runtime::File file = runtime::File::open(path);
  struct stat status {};
  if (file.descriptor() < 0 || fstat(file.descriptor(), &status) != 0) throw unreadable(path);
  if (!S_ISREG(status.st_mode))
    throw LoadError(Cause::Unreadable, "cannot read {}: it is not an ordinary file.", path);
  read_label(file, status.st_size);

  const std::optional<int64_t> sum = checksum_for(file, label_);
  if (!sum) throw unreadable(path);
  expect(sum == label_.checksum, "its checksum does not match");
  void* mapping = mmap(nullptr, label_.file_bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (mapping == MAP_FAILED) throw unreadable(path);
  mapping_ = static_cast<const char*>(mapping);
}

Container::~Container() { munmap(const_cast<char*>(mapping_), label_.file_bytes); }

void Container::read_label(const runtime::File& file, int64_t file_bytes) {
  std::string start(std::min(file_bytes, kLabelBytes), '\0');
  if (!file.read_at(0, start)) throw unreadable(path_);
  if (!start.starts_with(kLabelName)) {
    throw LoadError(Cause::Malformed,
                    "{} is not a Fusile model{}. Make one with `fusile export` or fusile.export.",
                    path_, start.empty() ? ": it is empty" : "");
  }
  const auto truncated = [&](const std::string& whole) {
    return LoadError(Cause::Malformed, "{} is truncated: it has {} bytes of {}. Copy it again.",
                     path_, file_bytes, whole);
  };
  if (file_bytes < kLabelBytes) throw truncated(format("at least {}", kLabelBytes));

  try {
    runtime::Archive archive(std::string_view(start).substr(kBlockBytes),
                             runtime::Archive::Repeats::WrittenOut);
    int64_t version = 0;
    archive(version);
    if (version > kVersion) {
      throw LoadError(Cause::Newer,
                      "{} is in a newer format, version {}, and this release of Fusile reads up to "
                      "version {}. Upgrade Fusile, or export the model with this release.",
                      path_, version, kVersion);
    }
    archive(label_);
  } catch (const runtime::Archive::Malformed& error) {
    refuse(error.what());
  }
  expect(start == label_member(label_), "its label is damaged");
  if (file_bytes < label_.file_bytes) throw truncated(to_string(label_.file_bytes));
  expect(file_bytes == label_.file_bytes, "it is longer than its label says");
}

std::string_view Container::bytes(Span span) const {
  expect(span.offset >= 0 && span.offset % kBlockBytes == 0 && span.bytes >= 0 &&
             span.offset <= label_.file_bytes && span.bytes <= label_.file_bytes - span.offset,
         "a member lies outside it");
  return {mapping_ + span.offset, static_cast<size_t>(span.bytes)};
}

void Container::refuse(std::string_view fault) const {
  throw LoadError(Cause::Malformed, "{} is corrupt: {}. Copy or export it again.", path_, fault);
}

}  // namespace fusile::model
