#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Model files put together byte by byte from the formats' descriptions, so that tests can damage any field.
namespace reprise::testing {

inline constexpr const char* kCodecFixture = REPRISE_FIXTURES "/codec/blocks.gguf";

template <class T>
std::string bytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string sized(std::string_view text) { return bytesOf<uint64_t>(text.size()) + std::string(text); }

// One tensor of a single F32.
inline std::string safetensorsWith(const std::string& name, float value) {
  return sized("{\"" + name + R"(": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})") + bytesOf(value);
}

struct GgufBytes {
  uint32_t version = 3;
  std::vector<std::string> entries;
  std::vector<std::string> infos;
  std::string data;

  GgufBytes& key(std::string_view name, uint32_t type, const std::string& value) {
    entries.push_back(sized(name) + bytesOf(type) + value);
    return *this;
  }

  // Dimensions are innermost first, as in the file.
  GgufBytes& tensor(std::string_view name, const std::vector<uint64_t>& dimensions, uint32_t type, uint64_t offset) {
    std::string info = sized(name) + bytesOf<uint32_t>(dimensions.size());
    for (const uint64_t extent : dimensions) info += bytesOf(extent);
    infos.push_back(info + bytesOf(type) + bytesOf(offset));
    return *this;
  }

  std::string str() const {
    std::string file = "GGUF" + bytesOf(version) + bytesOf<uint64_t>(infos.size()) + bytesOf<uint64_t>(entries.size());
    for (const std::string& entry : entries) file += entry;
    for (const std::string& info : infos) file += info;
    if (!data.empty()) file.resize((file.size() + 31) / 32 * 32);
    return file + data;
  }
};

// Part `number` (from 1) of a split model. Its one tensor, "t<number>", holds that number.
inline GgufBytes ggufPart(int number, int count) {
  return GgufBytes{.data = bytesOf<float>(number)}
      .key("split.no", 2, bytesOf<uint16_t>(number - 1))
      .key("split.count", 2, bytesOf<uint16_t>(count))
      .key("split.tensors.count", 5, bytesOf<int32_t>(count))
      .tensor("t" + std::to_string(number), {1}, 0, 0);
}

}  // namespace reprise::testing
