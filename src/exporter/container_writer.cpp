#include "exporter/container_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <system_error>

#include "model/checksum.h"
#include "support/error.h"

namespace fusile::exporter {
namespace {

using model::kBlockBytes;

std::string path_beside(const std::string& path) {
  struct stat status {};
  if (path.empty() || (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)))
    throw Error("cannot write '{}': it is not an ordinary file. Name one.", path);
  return format("{}.fusile-{}.part", path.substr(0, path.rfind('/') + 1), std::random_device()());
}

}  // namespace

ContainerWriter::ContainerWriter(std::string path)
    : path_(std::move(path)),
      aside_(path_beside(path_)),
      file_(open(aside_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  expect(file_.descriptor() >= 0);
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) fchmod(file_.descriptor(), old.st_mode);
  end_ = lseek(file_.descriptor(), model::kLabelBytes, SEEK_SET);  // The label is written last.
}

ContainerWriter::~ContainerWriter() { unlink(aside_.c_str()); }

model::Span ContainerWriter::add(std::string_view folder, std::string_view bytes) {
  const uint64_t hash = model::xxh64(bytes);
  for (auto [member, end] = members_.equal_range(hash); member != end; ++member) {
    if (holds(member->second, bytes)) return member->second;
  }
  return members_.emplace(hash, append(format("{}/{}", folder, members_.size()), bytes))->second;
}

void ContainerWriter::finish(const model::Manifest& manifest) {
  model::Label label{.manifest = append("manifest", checked(model::encode(manifest)))};
  const std::string end_of_archive(2 * kBlockBytes, '\0');
  expect(file_.write(end_of_archive));
  label.file_bytes = end_ + std::ssize(end_of_archive);
  const std::optional<int64_t> checksum = model::checksum_for(file_, label);
  expect(checksum.has_value());
  label.checksum = checksum.value();
  expect(lseek(file_.descriptor(), 0, SEEK_SET) == 0 && file_.write(model::label_member(label)) &&
         fsync(file_.descriptor()) == 0 && std::rename(aside_.c_str(), path_.c_str()) == 0);
}

std::string ContainerWriter::checked(std::string record) {
  if (std::ssize(record) > model::kMostRecordBytes)
    throw Error("the model is too large to describe: a record would be over 64 MiB. Split it.");
  return record;
}

model::Span ContainerWriter::append(const std::string& name, std::string_view bytes) {
  const model::Span span{end_ + kBlockBytes, std::ssize(bytes)};
  const std::string padding((kBlockBytes - span.bytes % kBlockBytes) % kBlockBytes, '\0');
  expect(file_.write(model::member_header(name, span.bytes)) && file_.write(bytes) &&
         file_.write(padding));
  end_ = span.offset + span.bytes + std::ssize(padding);
  return span;
}

bool ContainerWriter::holds(model::Span span, std::string_view bytes) const {
  if (span.bytes != std::ssize(bytes)) return false;
  std::string stored(bytes.size(), '\0');
  expect(file_.read_at(span.offset, stored));
  return stored == bytes;
}

void ContainerWriter::expect(bool has_succeeded) const {
  if (!has_succeeded)
    throw Error("cannot write {}: {}.", path_, std::generic_category().message(errno));
}

}  // namespace fusile::exporter
