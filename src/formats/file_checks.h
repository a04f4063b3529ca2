#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "formats/tensor.h"

namespace reprise {

// Throws where `content` is one of the things that a failed download leaves: nothing, a Git LFS pointer or a web page.
void refuseFailedDownload(const std::filesystem::path& path, std::string_view content);

[[noreturn]] void failDamaged(const std::filesystem::path& path, std::string_view cause);
[[noreturn]] void failTruncated(const MappedFile& file, std::string_view part);

// The bytes that a tensor takes. Empty where its rows are not whole blocks, or no file could hold it.
std::optional<uint64_t> checkedTensorBytes(DType type, std::span<const int64_t> shape);

// The `size` bytes at `offset` past `dataStart`. Throws where the file ends before they do.
std::span<const std::byte> tensorData(const MappedFile& file, std::string_view name, uint64_t dataStart,
                                      uint64_t offset, uint64_t size);

// Tensors that share bytes would let a small file claim any amount of memory.
void refuseOverlaps(const MappedFile& file, const TensorMap& tensors);

}  // namespace reprise
