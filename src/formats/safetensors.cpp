#include "formats/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/numbers.h"
#include "base/unaligned.h"
#include "base/utf8.h"
#include "formats/file_checks.h"
#include "formats/json.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxRank = 16;

// A length of eight bytes, then that much JSON.
std::string_view headerText(const MappedFile& file) {
  const std::string_view text = file.text();
  if (text.size() <= kLengthBytes || text[kLengthBytes] != '{') refuseFailedDownload(file.path(), text);
  if (text.size() <= kLengthBytes) failTruncated(file, "its header");
  const auto length = loadUnaligned<uint64_t>(text.data());
  if (text[kLengthBytes] != '{' || length > kMaxHeaderBytes) {
    fail(ErrorKind::kInvalidInput,
         "{} is not a safetensors file: it does not start with a JSON header of at most {}. Download it again.",
         file.path().string(), formatBytes(kMaxHeaderBytes));
  }
  if (length > text.size() - kLengthBytes) failTruncated(file, "its header");
  return text.substr(kLengthBytes, length);
}

std::optional<std::vector<int64_t>> countsAt(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMaxRank) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > INT64_MAX) return std::nullopt;
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

void addTensor(const std::shared_ptr<const MappedFile>& file, uint64_t dataStart, const std::string& name,
               const Json& entry, Safetensors& result) {
  const auto damaged = [&](std::string_view cause) {
    failDamaged(file->path(), fmt::format("tensor {} {}", printable(name), cause));
  };
  const auto dtype = entry.find("dtype");
  const auto shape = countsAt(entry, "shape");
  const auto offsets = countsAt(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string()) return damaged("has no dtype");
  if (!shape) return damaged("has no valid shape");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) return damaged("has no valid offsets");

  const auto size = static_cast<uint64_t>(offsets->back() - offsets->front());
  const std::span<const std::byte> bytes = tensorData(*file, name, dataStart, offsets->front(), size);
  const auto& typeName = dtype->get_ref<const std::string&>();
  for (const DType type : {DType::kF32, DType::kF16, DType::kBf16}) {
    if (typeName != infoOf(type).name) continue;
    if (checkedTensorBytes(type, *shape) != size) {
      damaged(fmt::format("has the shape [{}] of {}, which does not fit its {} bytes", fmt::join(*shape, ", "),
                          typeName, size));
    }
    if (size > 0) result.tensors.emplace(name, Tensor{name, type, *shape, bytes, file});
    return;
  }
  result.unreadable.emplace(name, typeName);
  if (size > 0) result.tensors.emplace(name, Tensor{name, DType::kF32, *shape, bytes, file});
  if (shape->size() != 1 || (typeName != "I64" && typeName != "I32")) return;
  const IntegerList list{typeName == "I64" ? sizeof(int64_t) : sizeof(int32_t), bytes, file};
  if (size % list.width == 0 && std::ssize(list) == shape->front()) result.integerLists.emplace(name, list);
}

// Judged by the name alone, since the files of a hub snapshot are links that do lead elsewhere.
bool staysInside(const fs::path& name) {
  const bool hasControl = std::ranges::any_of(name.native(), [](unsigned char c) { return c < ' '; });
  return !name.empty() && name.is_relative() && !hasControl && std::find(name.begin(), name.end(), "..") == name.end();
}

Safetensors readShard(const fs::path& index, const fs::path& name) {
  if (!staysInside(name))
    failDamaged(index, fmt::format("it names '{}', outside its folder", printable(name.native())));
  const fs::path path = index.parent_path() / name;
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    fail(ErrorKind::kNotFound, "the shard {} is missing, though {} lists it. Download the model again.",
         printable(name.native()), index.string());
  }
  return readSafetensors(path);
}

}  // namespace

Safetensors readSafetensors(const fs::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view text = headerText(*file);
  const Json header = parseJson(text, "the header of " + path.string());
  Safetensors result;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") addTensor(file, kLengthBytes + text.size(), name, entry, result);
  }
  refuseOverlaps(*file, result.tensors);
  for (const auto& [name, type] : result.unreadable) result.others.insert(result.tensors.extract(name));
  return result;
}

Safetensors readSafetensorsIndex(const fs::path& path) {
  const Json index = readJsonObject(path);
  const auto weightMap = index.find("weight_map");
  if (weightMap == index.end() || !weightMap->is_object() || weightMap->empty())
    failDamaged(path, "it has no weight_map");

  Safetensors result;
  std::map<std::string, Safetensors> shards;
  for (const auto& [name, shardName] : weightMap->get_ref<const Json::object_t&>()) {
    if (!shardName.is_string()) failDamaged(path, fmt::format("it names no file for tensor {}", printable(name)));
    const auto [shard, isNew] = shards.try_emplace(fs::path(shardName.get<std::string>()).lexically_normal());
    if (isNew) shard->second = readShard(path, shard->first);
    result.tensors.insert(shard->second.tensors.extract(name));
  }
  // Like transformers, take the tensors that the index forgot to list, too.
  for (auto& [name, shard] : shards) {
    result.tensors.merge(shard.tensors);
    result.unreadable.merge(shard.unreadable);
    result.others.merge(shard.others);
    result.integerLists.merge(shard.integerLists);
  }
  return result;
}

}  // namespace reprise
