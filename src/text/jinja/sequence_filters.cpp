// The filters of lists and dicts.
#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace reprise::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

constexpr size_t kNamedOnly = SIZE_MAX;

Value generator(Items items) { return {std::move(items), ListKind::kGenerator}; }

// Follows a path such as "function.name" or "0". Without a path, the item itself.
Value follow(Value item, Self path) {
  if (path.isMissing()) return item;
  if (!path.is(Kind::kString)) return getItem(item, path);
  for (const Value& part : split(path.text(), Text("."), -1, Side::kLeft)) {
    const auto index = parseInteger(part.view(), 10);
    item = getItem(item, index ? *index : part);
  }
  return item;
}

template <class Transform>
Value transformed(Self sequence, Transform transform) {
  const Value list = iterate(sequence);
  const Budget::Memory memory(list.length() * sizeof(Value));
  Items results;
  for (const Value& item : list.items()) results.push_back(transform(item));
  return generator(std::move(results));
}

Value attributesOf(Self sequence, Self path) {
  return transformed(sequence, [&](Self item) { return follow(item, path); });
}

// Pairs each item with the key that it is compared by. Case counts only on request.
Entries withKeys(Self sequence, Self path, Self caseSensitive) {
  const Value list = iterate(sequence);
  Entries keyed;
  for (const Value& item : list.items()) {
    const Value key = follow(item, path);
    const bool folds = key.is(Kind::kString) && !caseSensitive.isTrue();
    keyed.emplace_back(folds ? changeCase(key.text(), LetterCase::kLower) : key, item);
  }
  return keyed;
}

Items withoutKeys(const Entries& keyed) {
  Items items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return items;
}

Items sortedByKey(Entries keyed, bool reverse) {
  std::ranges::stable_sort(
      keyed, [&](Self a, Self b) { return reverse ? less(b, a) : less(a, b); }, &Entries::value_type::first);
  return withoutKeys(keyed);
}

Value sortItems(Self self, Args arguments) {
  return sortedByKey(withKeys(self, arguments.get(2, "attribute"), arguments.get(1, "case_sensitive")),
                     arguments.get(0, "reverse").isTrue());
}

Value sortDict(Self self, Args arguments) {
  const int column = arguments.get(1, "by", Text("key")).view() == "value" ? 1 : 0;
  return sortedByKey(withKeys(pairsOf(self), column, arguments.get(0, "case_sensitive")),
                     arguments.get(2, "reverse").isTrue());
}

Value uniqueItems(Self self, Args arguments) {
  Entries seen;
  for (auto& entry : withKeys(self, arguments.get(1, "attribute"), arguments.get(0, "case_sensitive"))) {
    if (findEntry(seen, entry.first) == nullptr) seen.push_back(std::move(entry));
  }
  return generator(withoutKeys(seen));
}

template <bool kLargest>
Value extreme(Self self, Args arguments) {
  const Entries keyed = withKeys(self, arguments.get(1, "attribute"), arguments.get(0, "case_sensitive"));
  const auto best = std::ranges::min_element(
      keyed, [](Self a, Self b) { return kLargest ? less(b, a) : less(a, b); }, &Entries::value_type::first);
  return best != keyed.end() ? best->second : Value();
}

Value sumItems(Self self, Args arguments) {
  const Value terms = attributesOf(self, arguments.get(0, "attribute"));
  Value total = arguments.get(1, "start", 0);
  for (const Value& term : terms.items()) total = add(total, term);
  return total;
}

Value joinItems(Self self, Args arguments) {
  return join(attributesOf(self, arguments.get(1, "attribute")).items(), toString(arguments.get(0, "d")).text());
}

Value mapItems(Self self, Args arguments) {
  if (!self.isTrue()) return generator({});
  if (arguments.positional.empty()) {
    const Value& path = arguments.require(0, "attribute");
    const Value fallback = arguments.get(kNamedOnly, "default");
    return transformed(self, [&](Self item) {
      const Value found = follow(item, path);
      return found.is(Kind::kUndefined) && !fallback.isMissing() ? fallback : found;
    });
  }
  const Arguments rest = arguments.without(1);
  return transformed(self, [&](Self item) { return applyFilter(arguments.positional[0].view(), item, rest); });
}

template <bool kKeepsMatches, bool kByAttribute>
Value selectItems(Self self, Args arguments) {
  if (!self.isTrue()) return generator({});
  constexpr size_t kTestIndex = kByAttribute ? 1 : 0;
  const Value path = kByAttribute ? arguments.require(0, "attribute") : Value();
  const Value* test = arguments.find(kTestIndex, "");
  const Arguments rest = arguments.without(kTestIndex + 1);
  const Value list = iterate(self);
  Budget::spend(list.length());
  Items kept;
  for (const Value& item : list.items()) {
    const Value subject = follow(item, path);
    const bool matches = test != nullptr ? applyTest(test->view(), subject, rest) : subject.isTrue();
    if (matches == kKeepsMatches) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value reverseItems(Self self, Args /*arguments*/) {
  if (self.is(Kind::kString)) return getSlice(self, nullptr, nullptr, -1);
  const Value list = iterate(self);
  return generator({list.items().rbegin(), list.items().rend()});
}

Value batchItems(Self self, Args arguments) {
  const auto size = static_cast<size_t>(std::max<int64_t>(arguments.require(0, "linecount").integer(), 1));
  const Value filler = arguments.get(1, "fill_with");
  const Value list = iterate(self);
  Items batches;
  for (size_t begin = 0; begin < list.length(); begin += size) {
    Items batch = getSlice(list, begin, begin + size, nullptr).items();
    if (!filler.isMissing()) {
      const Budget::Memory memory(std::min(size, kMaxMemoryBytes) * sizeof(Value));
      batch.resize(size, filler);
    }
    batches.emplace_back(std::move(batch));
  }
  return generator(std::move(batches));
}

template <int kIndex>
Value itemAt(Self self, Args /*arguments*/) {
  return getItem(self.is(Kind::kString) ? self : iterate(self), kIndex);
}

Value lengthOf(Self self, Args /*arguments*/) { return self.length(); }

}  // namespace

Builtin findSequenceFilter(std::string_view name) {
  static const Builtins kFilters{
      {"batch", batchItems},
      {"count", lengthOf},
      {"dictsort", sortDict},
      {"first", itemAt<0>},
      {"items", [](Self v, Args) { return generator(v.is(Kind::kUndefined) ? Items() : pairsOf(v)); }},
      {"join", joinItems},
      {"last", itemAt<-1>},
      {"length", lengthOf},
      {"list", [](Self v, Args) -> Value { return iterate(v).items(); }},
      {"map", mapItems},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", selectItems<false, false>},
      {"rejectattr", selectItems<false, true>},
      {"reverse", reverseItems},
      {"select", selectItems<true, false>},
      {"selectattr", selectItems<true, true>},
      {"sort", sortItems},
      {"sum", sumItems},
      {"unique", uniqueItems},
  };
  return lookUp(kFilters, name);
}

}  // namespace reprise::jinja
