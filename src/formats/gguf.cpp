#include "formats/gguf.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/file_checks.h"
#include "formats/gguf_encoding.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Far above any real file. They bound the memory that a damaged count can claim.
constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 18;
constexpr uint64_t kMaxNameBytes = 1 << 16;
constexpr uint64_t kMaxArrayItems = 1 << 24;
constexpr int kMaxArrayDepth = 8;

constexpr std::pair<uint32_t, std::string_view> kUnsupportedTypes[] = {
    {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
    {21, "IQ3_S"}, {22, "IQ2_S"}, {24, "I8"},      {25, "I16"},    {26, "I32"},     {27, "I64"},
    {28, "F64"},   {29, "IQ1_M"}, {34, "TQ1_0"},   {35, "TQ2_0"},  {40, "NVFP4"},   {41, "Q1_0"},
};

DType tensorType(const fs::path& path, std::string_view tensor, uint32_t id) {
  const auto* known = std::ranges::find(kDTypes, id, &DTypeInfo::ggufId);
  if (known != kDTypes.end() && known->inGguf()) return static_cast<DType>(known - kDTypes.begin());
  std::string name = fmt::format("number {}", id);
  for (const auto& [otherId, otherName] : kUnsupportedTypes) {
    if (otherId == id) name = otherName;
  }
  std::vector<std::string_view> supported;
  for (const DTypeInfo& info : kDTypes) {
    if (info.inGguf()) supported.push_back(info.name);
  }
  fail(ErrorKind::kUnsupported, "tensor {} in {} has the unsupported type {}. Choose a file made of these types: {}.",
       printable(tensor), path.string(), name, fmt::join(supported, ", "));
}

// Reads one file's header, and checks every length against what is left of the file.
class Reader {
 public:
  explicit Reader(const fs::path& path) : file_(std::make_shared<const MappedFile>(path)), rest_(file_->text()) {}

  GgufFile read() {
    checkVersion();
    const uint64_t tensorCount = count(kMaxTensors, "tensors");
    const uint64_t keyCount = count(kMaxKeys, "keys");
    GgufFile result{GgufMetadata(file_->path().string()), {}};
    for (uint64_t i = 0; i < keyCount; ++i) readEntry(result.metadata);

    std::vector<Placed> placed;
    for (uint64_t i = 0; i < tensorCount; ++i) placed.push_back(readTensorInfo());
    const uint64_t alignment = alignmentOf(result.metadata);
    const uint64_t dataStart = roundUp<uint64_t>(file_->text().size() - rest_.size(), alignment);
    for (auto& [tensor, offset, size] : placed) {
      if (size == 0) continue;
      if (offset % alignment != 0) damaged("tensor {} has a misaligned offset", printable(tensor.name));
      if (result.tensors.contains(tensor.name)) damaged("tensor {} appears twice", printable(tensor.name));
      tensor.bytes = tensorData(*file_, tensor.name, dataStart, offset, size);
      result.tensors.emplace(tensor.name, tensor);
    }
    refuseOverlaps(*file_, result.tensors);
    return result;
  }

 private:
  struct Placed {
    Tensor tensor;
    uint64_t offset;
    uint64_t size;
  };

  void checkVersion() {
    const std::string path = file_->path().string();
    if (!rest_.starts_with(gguf::kMagic)) {
      refuseFailedDownload(path, rest_);
      fail(ErrorKind::kInvalidInput,
           "{} is not a GGUF file. Give a GGUF, or a folder with safetensors and config.json.", path);
    }
    bytes(gguf::kMagic.size());
    const auto version = number<uint32_t>();
    if (version != 0 && version % (1U << 24) == 0) {
      fail(ErrorKind::kUnsupported, "{} is a big-endian GGUF. Use a little-endian one.", path);
    }
    if (version != 2 && version != gguf::kVersion) {
      fail(ErrorKind::kUnsupported, "{} has GGUF version {}, but only 2 and 3 work. Convert the model again.", path,
           version);
    }
  }

  void readEntry(GgufMetadata& metadata) {
    const std::string_view key = name();
    if (metadata.contains(key)) damaged("the key {} appears twice", printable(key));
    const GgufType type = valueType();
    const std::string_view start = rest_;
    skipValues(type, 1, 0);
    metadata.set(key, {type, start.substr(0, start.size() - rest_.size()), file_});
  }

  void skipValues(GgufType type, uint64_t values, int depth) {
    if (type == GgufType::kString) {
      for (uint64_t i = 0; i < values; ++i) bytes(number<uint64_t>());
    } else if (type == GgufType::kArray) {
      if (depth == kMaxArrayDepth) damaged("its arrays are nested deeper than {} levels", kMaxArrayDepth);
      for (uint64_t i = 0; i < values; ++i) {
        const GgufType itemType = valueType();
        skipValues(itemType, count(kMaxArrayItems, "items in an array"), depth + 1);
      }
    } else {
      bytes(values * gguf::kValueBytes[static_cast<size_t>(type)]);
    }
  }

  Placed readTensorInfo() {
    Tensor tensor{.name = std::string(name()), .file = file_};
    const auto rank = number<uint32_t>();
    if (rank > gguf::kMaxRank) damaged("tensor {} claims {} dimensions", printable(tensor.name), rank);
    tensor.shape.resize(rank);
    for (size_t axis = rank; axis-- > 0;) tensor.shape[axis] = number<int64_t>();
    tensor.type = tensorType(file_->path(), tensor.name, number<uint32_t>());
    const std::optional<uint64_t> size = checkedTensorBytes(tensor.type, tensor.shape);
    if (!size) {
      damaged("tensor {} has the shape [{}], which {} cannot hold", printable(tensor.name),
              fmt::join(tensor.shape, ", "), infoOf(tensor.type).name);
    }
    return {std::move(tensor), number<uint64_t>(), *size};
  }

  uint64_t alignmentOf(const GgufMetadata& metadata) const {
    const int64_t alignment = metadata.getInteger(gguf::kAlignmentKey).value_or(gguf::kDefaultAlignment);
    if (alignment < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      damaged("its alignment of {} is no power of two", alignment);
    }
    return alignment;
  }

  std::string_view bytes(uint64_t size) {
    if (size > rest_.size()) failTruncated(*file_, "its header");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <class T>
  T number() {
    std::string_view encoded = bytes(sizeof(T));
    return gguf::take<T>(encoded);
  }

  uint64_t count(uint64_t limit, std::string_view what) {
    const auto claimed = number<uint64_t>();
    if (claimed > limit) damaged("it claims {} {}, and the limit is {}", claimed, what, limit);
    return claimed;
  }

  std::string_view name() { return bytes(count(kMaxNameBytes, "bytes in a name")); }

  GgufType valueType() {
    const auto id = number<uint32_t>();
    if (id >= gguf::kValueBytes.size()) damaged("a value has the unknown type {}", id);
    return static_cast<GgufType>(id);
  }

  template <class... Args>
  [[noreturn]] void damaged(fmt::format_string<Args...> format, Args&&... args) const {
    failDamaged(file_->path(), fmt::format(format, std::forward<Args>(args)...));
  }

  std::shared_ptr<const MappedFile> file_;
  std::string_view rest_;
};

GgufFile readPart(const fs::path& folder, const SplitName& name, int number) {
  const fs::path path = folder / name.part(number);
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    fail(ErrorKind::kNotFound, "{} is missing. Download all {} parts of the model into one folder.", path.string(),
         name.count);
  }
  GgufFile part = Reader(path).read();
  if (part.metadata.getInteger("split.no") != number - 1 || part.metadata.getInteger("split.count") != name.count) {
    failDamaged(path, fmt::format("it is not part {} of {}, as its name says", number, name.count));
  }
  return part;
}

// The first part holds the model's metadata.
GgufFile readSplit(const fs::path& folder, const SplitName& name) {
  GgufFile whole = readPart(folder, name, 1);
  for (int number = 2; number <= name.count; ++number) {
    GgufFile part = readPart(folder, name, number);
    whole.tensors.merge(part.tensors);
    if (!part.tensors.empty()) {
      failDamaged(folder / name.part(number),
                  fmt::format("tensor {} is in an earlier part too", printable(part.tensors.begin()->first)));
    }
  }
  const int64_t found = std::ssize(whole.tensors);
  if (const int64_t listed = whole.metadata.getInteger("split.tensors.count").value_or(found); listed != found) {
    failDamaged(folder / name.part(1), fmt::format("it counts {} tensors, but its parts hold {}", listed, found));
  }
  return whole;
}

}  // namespace

std::optional<SplitName> SplitName::parse(const fs::path& path) {
  constexpr std::string_view kPattern = "-#####-of-#####";
  const std::string stem = path.stem().string();
  if (stem.size() < kPattern.size()) return std::nullopt;
  const size_t start = stem.size() - kPattern.size();
  const auto fits = [](char wanted, char c) { return wanted == '#' ? c >= '0' && c <= '9' : c == wanted; };
  if (!std::ranges::equal(kPattern, stem.substr(start), fits)) return std::nullopt;
  return SplitName{stem.substr(0, start), std::stoi(stem.substr(stem.rfind('-') + 1)), path.extension().string()};
}

std::string SplitName::part(int number) const {
  return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, extension);
}

GgufFile readGguf(const fs::path& path) {
  GgufFile file = Reader(path).read();
  const int64_t parts = file.metadata.getInteger("split.count").value_or(1);
  if (parts <= 1) return file;
  const std::optional<SplitName> name = SplitName::parse(path);
  if (!name || name->count != parts) {
    fail(ErrorKind::kInvalidInput,
         "{} is one of {} parts, but its name does not lead to the others. Name them like "
         "model-00001-of-{:05}.gguf.",
         path.string(), parts, parts);
  }
  return readSplit(path.parent_path(), *name);
}

}  // namespace reprise
