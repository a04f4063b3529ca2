// The global functions, apart from namespace(), which belongs to the interpreter.
#include <array>
#include <ctime>
#include <string>

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"

namespace reprise::jinja {
namespace {

// The limit of Jinja's sandbox.
constexpr size_t kMaxRange = 100'000;

Value range(const Arguments& arguments) {
  const bool hasStart = arguments.positional.size() > 1;
  const int64_t stop = arguments.require(hasStart ? 1 : 0, "stop").integer();
  const int64_t step = arguments.get(2, "step", 1).integer();
  if (step == 0) failInTemplate("a range's step cannot be zero");
  Items items;
  for (int64_t next = hasStart ? arguments.positional[0].integer() : 0; step > 0 ? next < stop : next > stop;) {
    if (items.size() == kMaxRange) fail(ErrorKind::kCapacity, "a range has more than {} items", withCommas(kMaxRange));
    items.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return items;
}

Value raiseException(const Arguments& arguments) {
  throw Refusal(printable(toString(arguments.require(0, "message")).view()));
}

Value formatNow(const Arguments& arguments) {
  const Text& format = arguments.require(0, "format").text();
  Budget::spend(100 + format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> buffer{};
  const size_t length = std::strftime(buffer.data(), buffer.size(), std::string(format.view()).c_str(), &local);
  return Text({buffer.data(), length}, format.fromRequest().empty() ? Origin::kTemplate : Origin::kRequest);
}

}  // namespace

Entries collectEntries(const Arguments& arguments) {
  Entries entries;
  if (!arguments.positional.empty()) {
    const Value& source = arguments.positional[0];
    const Value pairs = source.is(Kind::kDict) ? pairsOf(source) : iterate(source);
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) failInTemplate("a dict is made from pairs, not from lists of {}", pair.length());
      setEntry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) setEntry(entries, name, value);
  return entries;
}

Value findFunction(std::string_view name) {
  static const std::map<std::string_view, Value (*)(const Arguments&)> kFunctions{
      {"dict", [](const Arguments& arguments) -> Value { return collectEntries(arguments); }},
      {"raise_exception", raiseException},
      {"range", range},
      {"strftime_now", formatNow},
  };
  const auto function = lookUp(kFunctions, name);
  return function != nullptr ? makeFunction(function) : Value::undefined(name);
}

}  // namespace reprise::jinja
