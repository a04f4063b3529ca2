#include "formats/file_checks.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"

namespace reprise {
namespace {

bool isWebPage(std::string_view content) {
  std::string start = lowerCase(decodeText(std::string(content.substr(0, 256))));
  start.erase(0, start.find_first_not_of(kWhiteSpace));
  return std::ranges::any_of(std::array{"<!doctype", "<html", "<head", "<body", "<?xml", "<!--"},
                             [&](const char* tag) { return start.starts_with(tag); });
}

}  // namespace

void refuseFailedDownload(const std::filesystem::path& path, std::string_view content) {
  if (content.empty()) fail(ErrorKind::kInvalidInput, "{} is empty. Download or write it again.", path.string());
  if (content.starts_with("version https://git-lfs")) {
    fail(ErrorKind::kInvalidInput,
         "{} is a Git LFS pointer ({}), not the file itself. Run `git lfs pull` in that folder.", path.string(),
         formatBytes(content.size()));
  }
  if (isWebPage(content)) {
    fail(ErrorKind::kInvalidInput,
         "{} is an HTML page, not the file itself. Download it again from its raw address, or use `reprise pull`.",
         path.string());
  }
}

void failDamaged(const std::filesystem::path& path, std::string_view cause) {
  fail(ErrorKind::kInvalidInput, "{} is damaged: {}. Download or convert it again.", path.string(), cause);
}

void failTruncated(const MappedFile& file, std::string_view part) {
  fail(ErrorKind::kInvalidInput, "{} is truncated: it ends after {} bytes, before the end of {}. Download it again.",
       file.path().string(), withCommas(std::ssize(file.bytes())), part);
}

std::optional<uint64_t> checkedTensorBytes(DType type, std::span<const int64_t> shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || (extent > 0 && count > kMaxElements / extent)) return std::nullopt;
    count *= extent;
  }
  if ((shape.empty() ? 1 : shape.back()) % infoOf(type).blockSize != 0) return std::nullopt;
  return storedBytes(type, count);
}

std::span<const std::byte> tensorData(const MappedFile& file, std::string_view name, uint64_t dataStart,
                                      uint64_t offset, uint64_t size) {
  std::span<const std::byte> rest = file.bytes();
  if (dataStart > rest.size() || offset > rest.size() - dataStart || size > rest.size() - dataStart - offset) {
    failTruncated(file, "tensor " + printable(name));
  }
  return rest.subspan(dataStart + offset, size);
}

void refuseOverlaps(const MappedFile& file, const TensorMap& tensors) {
  std::vector<const Tensor*> byPlace;
  byPlace.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) byPlace.push_back(&tensor);
  std::ranges::sort(byPlace, {}, [](const Tensor* tensor) { return tensor->bytes.data(); });
  for (size_t i = 1; i < byPlace.size(); ++i) {
    const Tensor& before = *byPlace[i - 1];
    if (before.bytes.data() + before.bytes.size() <= byPlace[i]->bytes.data()) continue;
    failDamaged(file.path(),
                fmt::format("tensors {} and {} overlap", printable(before.name), printable(byPlace[i]->name)));
  }
}

}  // namespace reprise
