#include "pipeline/fields.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"

namespace reprise::pipeline {

void allowKeys(const JsonField& object, std::span<const std::string_view> keys) {
  if (!object.isObject()) object.refuse("an object");
  for (const auto& [key, value] : object.members()) {
    if (std::ranges::count(keys, key) > 0) continue;
    fail(ErrorKind::kInvalidInput, "{} is an unknown key, with the value {}. {}.", value.path(),
         printable(value.dump()), keys.empty() ? "Remove it" : fmt::format("Use {}", fmt::join(keys, ", ")));
  }
}

int readWhole(const JsonField& field, int least, int most, int fallback) {
  return static_cast<int>(field.within(least, most).value_or(fallback));
}

float readNumber(const JsonField& field, float least, float most, float fallback) {
  const float value = field.get<float>().value_or(fallback);
  if (value >= least && value <= most) return value;
  field.refuse(fmt::format("from {} to {}", least, most));
}

}  // namespace reprise::pipeline
