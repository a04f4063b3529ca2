#include "models/gguf_keys.h"

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/settings.h"

namespace reprise {

template <class T>
T GgufKeys::required(std::string_view key, std::optional<T> value, std::optional<T> fallback) const {
  if (value) return *value;
  if (fallback) return *fallback;
  fail(ErrorKind::kInvalidInput, "{} is missing. Download or convert the model again.", describe(key));
}

std::string GgufKeys::fullName(std::string_view key) const { return fmt::format("{}.{}", architecture_, key); }

std::string GgufKeys::describe(std::string_view key) const {
  return fmt::format("{} in {}", fullName(key), checkpoint_.path.string());
}

int GgufKeys::checkedCount(std::string_view key, int64_t value, int max) const {
  return value == 0 ? 0 : checkedSize(describe(key), value, max);
}

bool GgufKeys::has(std::string_view key) const { return checkpoint_.gguf->contains(fullName(key)); }

bool GgufKeys::isList(std::string_view key) const { return checkpoint_.gguf->arraySize(fullName(key)).has_value(); }

int GgufKeys::size(std::string_view key, int max, std::optional<int64_t> fallback) const {
  return checkedSize(describe(key), required(key, checkpoint_.gguf->getInteger(fullName(key)), fallback), max);
}

int GgufKeys::count(std::string_view key, int max) const {
  return checkedCount(key, checkpoint_.gguf->getInteger(fullName(key)).value_or(0), max);
}

std::vector<int> GgufKeys::perLayer(std::string_view key, size_t layers, int max,
                                    std::optional<int64_t> fallback) const {
  const GgufMetadata& metadata = *checkpoint_.gguf;
  const std::string name = fullName(key);
  const std::optional<size_t> entries = metadata.arraySize(name);
  if (entries && *entries != layers) {
    fail(ErrorKind::kInvalidInput, "{} has {} entries for {} layers. Download or convert the model again.",
         describe(key), *entries, layers);
  }
  const std::vector<int64_t> stored = entries ? metadata.getIntegers(name).value()
                                              : std::vector(layers, required(key, metadata.getInteger(name), fallback));
  std::vector<int> values;
  values.reserve(layers);
  for (const int64_t value : stored) values.push_back(checkedCount(key, value, max));
  return values;
}

std::vector<int64_t> GgufKeys::integers(std::string_view key) const {
  return required(key, checkpoint_.gguf->getIntegers(fullName(key)), {});
}

double GgufKeys::positive(std::string_view key, std::optional<double> fallback) const {
  return checkedPositive(describe(key), required(key, number(key), fallback));
}

std::optional<double> GgufKeys::number(std::string_view key) const { return checkpoint_.gguf->getFloat(fullName(key)); }

std::optional<bool> GgufKeys::flag(std::string_view key) const { return checkpoint_.gguf->getBool(fullName(key)); }

std::optional<std::string_view> GgufKeys::text(std::string_view key) const {
  return checkpoint_.gguf->getString(fullName(key));
}

void GgufKeys::allowOnly(std::string_view key, float supported) const {
  const auto value = static_cast<float>(number(key).value_or(0));
  if (value == 0 || value == supported) return;
  refuseSetting(describe(key), fmt::format("{}", value), fmt::format("{}", supported));
}

}  // namespace reprise
