#include "formats/gguf_writer.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/file_checks.h"
#include "formats/gguf_encoding.h"

namespace reprise {
namespace {

// Rows are small, and a system call for each would dominate.
constexpr size_t kBufferBytes = size_t{1} << 20;

std::vector<size_t> sizesOf(std::span<const GgufTensorInfo> tensors) {
  std::vector<size_t> sizes;
  std::set<std::string_view> names;
  for (const GgufTensorInfo& tensor : tensors) {
    const uint64_t size = checkedTensorBytes(tensor.type, tensor.shape).value_or(0);
    const bool storable = size > 0 && tensor.shape.size() <= gguf::kMaxRank && infoOf(tensor.type).inGguf();
    if (!storable || !names.insert(tensor.name).second) {
      fail(ErrorKind::kInternal, "tensor {} is repeated, or has a shape that GGUF cannot store as {}.", tensor.name,
           infoOf(tensor.type).name);
    }
    sizes.push_back(size);
  }
  return sizes;
}

std::string encodeHeader(const GgufMetadata& metadata, std::span<const GgufTensorInfo> tensors,
                         std::span<const size_t> sizes) {
  GgufMetadata::Entries entries = metadata.entries();
  std::erase_if(entries, [](const auto& entry) {
    return entry.first == gguf::kAlignmentKey || entry.first.starts_with("split.");
  });

  std::string header(gguf::kMagic);
  gguf::append(header, gguf::kVersion);
  gguf::append<uint64_t>(header, tensors.size());
  gguf::append<uint64_t>(header, entries.size());
  for (const auto& [key, value] : entries) {
    gguf::appendString(header, key);
    gguf::append(header, value.type);
    header += value.encoded;
  }
  uint64_t offset = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, type, shape] = tensors[i];
    gguf::appendString(header, name);
    gguf::append(header, static_cast<uint32_t>(shape.size()));
    for (size_t axis = shape.size(); axis-- > 0;) gguf::append(header, shape[axis]);
    gguf::append(header, infoOf(type).ggufId);
    gguf::append(header, offset);
    offset += roundUp(sizes[i], gguf::kDefaultAlignment);
  }
  return header;
}

}  // namespace

GgufWriter::GgufWriter(const std::filesystem::path& path, const GgufMetadata& metadata,
                       std::span<const GgufTensorInfo> tensors)
    : file_(path), bytesLeft_(sizesOf(tensors)) {
  const std::string header = encodeHeader(metadata, tensors, bytesLeft_);
  std::ranges::reverse(bytesLeft_);
  append(std::as_bytes(std::span(header)));
  pad();
}

void GgufWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (bytesLeft_.empty()) fail(ErrorKind::kInternal, "a GGUF was given more bytes than its tensors hold.");
    const size_t count = std::min({bytes.size(), bytesLeft_.back(), kBufferBytes});
    append(bytes.first(count));
    bytes = bytes.subspan(count);
    bytesLeft_.back() -= count;
    if (bytesLeft_.back() > 0) continue;
    bytesLeft_.pop_back();
    pad();
  }
}

uint64_t GgufWriter::commit() {
  if (!bytesLeft_.empty())
    fail(ErrorKind::kInternal, "a GGUF was closed with {} unfinished tensors.", bytesLeft_.size());
  flush();
  file_.commit();
  return fileBytes_;
}

void GgufWriter::append(std::span<const std::byte> bytes) {
  pending_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  fileBytes_ += bytes.size();
  if (pending_.size() >= kBufferBytes) flush();
}

void GgufWriter::pad() {
  constexpr std::array<std::byte, gguf::kDefaultAlignment> kZeros{};
  append(std::span(kZeros).first(roundUp(fileBytes_, kZeros.size()) - fileBytes_));
}

void GgufWriter::flush() {
  file_.write(pending_);
  pending_.clear();
}

}  // namespace reprise
