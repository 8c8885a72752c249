// Fuzzes the loader with files whose records are wrong and whose checksums are right. It loads
// their plans and code, and runs none: a file's code is trusted.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <limits>
#include <random>

#include "model/model.h"
#include "runtime/environment.h"

namespace fusile::model {
namespace {

/// A CBOR data item.
struct Item {
  enum Major : uint8_t { Positive, Negative, Bytes, Text, Array };
  int major = Positive;
  uint64_t argument = 0;  // of a number
  std::string contents;
  std::vector<Item> elements;
};

Item parse(std::string_view& bytes) {
  const auto take = [&] { return static_cast<uint8_t>(std::exchange(bytes, bytes.substr(1))[0]); };
  const uint8_t head = take();
  Item item{head >> 5, head % 32 < 24 ? head % 32U : 0};
  for (int i = 0; head % 32 >= 24 && i < 1 << (head % 32 - 24); ++i)
    item.argument = item.argument << 8 | take();
  if (item.major == Item::Bytes || item.major == Item::Text)
    item.contents = std::exchange(bytes, bytes.substr(item.argument)).substr(0, item.argument);
  for (size_t i = 0; item.major == Item::Array && i < item.argument; ++i)
    item.elements.push_back(parse(bytes));
  return item;
}

std::string to_bytes(const Item& item) {
  const uint64_t argument =
      item.major <= Item::Negative ? item.argument : item.contents.size() + item.elements.size();
  std::string bytes(1, static_cast<char>(item.major << 5 | 27));
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(argument >> shift);
  for (const Item& element : item.elements) bytes += to_bytes(element);
  return bytes + item.contents;
}

class Mutator {
 public:
  Mutator(const ModelFile& original, uint64_t seed)
      : original_(original),
        file_(original.bytes({0, original.label().file_bytes})),
        random_(seed) {}

  /// The manifest, or one plan or kernel, is appended with some changes.
  std::string make() {
    Manifest manifest = original_.manifest;
    Target& target = pick(manifest.targets);
    const uint64_t which = random_() % 3;
    if (which < 2) {
      Span& span = which == 0 ? pick(target.plans).plan : pick(target.kernels).code;
      span = append(mutated(original_.bytes(span)));
    }
    const std::string encoded = encode(manifest);
    label.manifest = append(which < 2 ? encoded : mutated(encoded));
    label.file_bytes = std::ssize(file_);
    return std::move(file_);
  }

  Label label;

 private:
  template <class List>
  auto pick(List& list) -> decltype(list[0]) {
    return list[random_() % list.size()];
  }

  Span append(const std::string& bytes) {
    file_.resize((file_.size() + kBlockBytes - 1) / kBlockBytes * kBlockBytes);
    file_ += bytes;
    return {std::ssize(file_) - std::ssize(bytes), std::ssize(bytes)};
  }

  std::string mutated(std::string_view record) {
    Item root = parse(record);
    for (uint64_t changes = 1 + random_() % 3; changes > 0; --changes) {
      std::vector<Item*> all{&root};
      for (size_t i = 0; i < all.size(); ++i) {
        for (Item& element : all[i]->elements) all.push_back(&element);
      }
      change(*pick(all), Item(*pick(all)));
    }
    std::string bytes = to_bytes(root);
    if (random_() % 16 == 0) pick(bytes) = static_cast<char>(random_());
    if (random_() % 32 == 0) bytes.resize(random_() % bytes.size());
    return bytes;
  }

  void change(Item& item, Item other) {
    if (random_() % 8 == 0 || (item.major == other.major && random_() % 2 == 0)) {
      item = std::move(other);
    } else if (item.major <= Item::Negative) {
      const uint64_t power = uint64_t{1} << random_() % 64;
      const std::array<uint64_t, 7> values{0,
                                           item.argument + 1,
                                           item.argument - 1,
                                           power,
                                           power - 1,
                                           random_() % 8,
                                           std::numeric_limits<int64_t>::max()};
      item = {random_() % 6 == 0 ? Item::Negative : Item::Positive, pick(values)};
    } else if (item.elements.empty()) {
      item.contents.resize(item.major == Item::Array ? 0 : random_() % (item.contents.size() + 2));
    } else if (random_() % 2 == 0) {
      item.elements.resize(random_() % item.elements.size());
    } else {
      item.elements.push_back(Item(pick(item.elements)));
    }
  }

  const ModelFile& original_;
  std::string file_;
  std::mt19937_64 random_;
};

void load_everything(const std::string& path) {
  const auto file = std::make_shared<const ModelFile>(path);
  for (const Target& target : file->manifest.targets) {
    if (!runs_here(target)) continue;
    const auto processor = target.machine == "cuda" ? gpu_processor(0) : host_processor();
    Plans plans(*file, target, *processor);
    for (size_t plan = 0; plan < target.plans.size(); ++plan) plans.read(plan);
  }
  size_t state_bytes = 0;
  for (const Parameter* state : file->interface.state)
    state_bytes += extent_of(state->fixed_layout()).bytes;
  if (state_bytes < 1 << 20) State(file, host_processor()->device(), {}).copy();
}

TEST(Loader, RefusesOrLoadsWhateverTheRecordsSay) {
  const ModelFile original(FUSILE_TEST_DATA "/version1.fusile");
  load_everything(original.path());
  const int rounds = std::stoi(std::string(runtime::setting("FUSILE_TEST_ROUNDS", "3000")));
  int refused = 0;
  for (int seed = 0; seed < rounds; ++seed) {
    SCOPED_TRACE(seed);
    Mutator mutator(original, seed);
    const runtime::File file(memfd_create("model", MFD_CLOEXEC));
    ASSERT_TRUE(file.write(mutator.make()));
    mutator.label.checksum = checksum_for(file, mutator.label).value();
    ASSERT_TRUE(lseek(file.descriptor(), 0, SEEK_SET) == 0 &&
                file.write(label_member(mutator.label)));
    try {
      load_everything(format("/proc/self/fd/{}", file.descriptor()));
    } catch (const InternalError& error) {
      FAIL() << error.what();
    } catch (const Error&) {
      ++refused;
    }
  }
  // Otherwise the changes would be reaching nothing, or only the first check.
  EXPECT_GT(refused, rounds / 4);
  EXPECT_LT(refused, rounds * 19 / 20);
}

}  // namespace
}  // namespace fusile::model
