#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "text/jinja/characters.h"

namespace reprise::jinja {
namespace {

// Roughly what a shared block costs beside its contents, and the steps to make and free it.
constexpr size_t kBlockBytes = 160;
constexpr uint64_t kBlockSteps = 4;

int depthAround(int innerDepth) {
  if (innerDepth >= kMaxValueDepth)
    fail(ErrorKind::kCapacity, "a value nests more than {} levels deep", kMaxValueDepth);
  return innerDepth + 1;
}

class Function final : public Object {
 public:
  Function(std::function<Value(const Arguments&)> body, int depth) : body_(std::move(body)), depth_(depth) {}
  std::string_view typeName() const override { return "function"; }
  Value call(const Arguments& arguments) override { return body_(arguments); }
  int depth() const override { return depth_; }

 private:
  std::function<Value(const Arguments&)> body_;
  int depth_;
  Budget::Memory memory_{kBlockBytes};
};

bool equalDicts(const Entries& left, const Entries& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* other = findEntry(right, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

bool equalStrings(std::string_view left, std::string_view right) {
  if (left.size() != right.size()) return false;
  Budget::spendOnCopy(left.size());
  return left == right;
}

}  // namespace

struct Value::String {
  explicit String(Text content, bool isMarkup = false) : text(std::move(content)), markup(isMarkup) {
    Budget::spend(kBlockSteps);
  }
  Text text;
  bool markup;
  Budget::Memory memory{kBlockBytes};
};

struct Value::List {
  Items items;
  ListKind kind;
  int depth;
  Budget::Memory memory{kBlockBytes + items.size() * sizeof(Value)};
};

struct Value::Dict {
  Entries entries;
  int depth;
  Budget::Memory memory{kBlockBytes + entries.size() * 2 * sizeof(Value)};
};

Value::Value() noexcept = default;

Value::Value(Text text) : data_(std::make_shared<const String>(std::move(text))) {}

Value::Value(Items items, ListKind kind) {
  Budget::spend(kBlockSteps + items.size());
  int inner = 0;
  for (const Value& item : items) inner = std::max(inner, item.depth());
  data_ = std::make_shared<const List>(List{std::move(items), kind, depthAround(inner)});
}

Value::Value(Entries entries) {
  Budget::spend(kBlockSteps + entries.size());
  int inner = 0;
  for (const auto& [key, value] : entries) inner = std::max({inner, key.depth(), value.depth()});
  data_ = std::make_shared<const Dict>(Dict{std::move(entries), depthAround(inner)});
}

Value Value::undefined(std::string_view name) {
  Value value;
  value.data_ = name;
  return value;
}

Value Value::markup(Text text) {
  Value value;
  value.data_ = std::make_shared<const String>(std::move(text), true);
  return value;
}

template <class Content>
const Content& Value::content(std::string_view expected) const {
  const auto* held = std::get_if<std::shared_ptr<const Content>>(&data_);
  if (held == nullptr) failOnKind(expected);
  return **held;
}

bool Value::isMarkup() const { return is(Kind::kString) && content<String>("a string").markup; }

bool Value::isTrue() const {
  if (isNumber()) return number() != 0;
  if (is(Kind::kString)) return !view().empty();
  if (is(Kind::kList)) return !items().empty() || listKind() == ListKind::kGenerator;
  if (is(Kind::kDict)) return !entries().empty();
  return is(Kind::kObject);
}

std::string_view Value::typeName() const {
  constexpr std::array kNames{"undefined", "none", "bool", "int", "float", "str", "list", "dict"};
  return is(Kind::kObject) ? object().typeName() : kNames[data_.index()];
}

int64_t Value::integer() const {
  if (!isWhole()) failOnKind("an integer");
  return is(Kind::kBool) ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::number() const {
  if (!isNumber()) failOnKind("a number");
  return is(Kind::kFloat) ? std::get<double>(data_) : static_cast<double>(integer());
}

const Text& Value::text() const { return content<String>("a string").text; }
const Items& Value::items() const { return content<List>("a list").items; }
ListKind Value::listKind() const { return content<List>("a list").kind; }
const Entries& Value::entries() const { return content<Dict>("a dict").entries; }

Object& Value::object() const {
  if (!is(Kind::kObject)) failOnKind("a function or a namespace");
  return *std::get<std::shared_ptr<Object>>(data_);
}

void Value::requireDefined() const {
  if (!is(Kind::kUndefined)) return;
  const auto name = std::get<std::string_view>(data_);
  if (name.empty()) failInTemplate("a value is undefined");
  failInTemplate("'{}' is undefined", printable(name));
}

void Value::failOnKind(std::string_view expected) const {
  requireDefined();
  failInTemplate("expected {}, but got {}", expected, typeName());
}

size_t Value::length() const {
  if (is(Kind::kUndefined)) return 0;
  if (is(Kind::kString)) return countCharacters(view());
  return is(Kind::kDict) ? entries().size() : content<List>("a string, a list or a dict").items.size();
}

int Value::depth() const {
  if (is(Kind::kList)) return content<List>("a list").depth;
  if (is(Kind::kDict)) return content<Dict>("a dict").depth;
  return is(Kind::kObject) ? object().depth() : 0;
}

Value Object::call(const Arguments& /*arguments*/) { failInTemplate("a {} cannot be called", typeName()); }

void Arguments::add(Value name, Value value) {
  Budget::spend();
  if (positional.size() + named.size() == kMaxArguments) {
    fail(ErrorKind::kCapacity, "a call has more than {} arguments", kMaxArguments);
  }
  if (name.is(Kind::kUndefined)) {
    positional.push_back(std::move(value));
  } else {
    named.emplace_back(std::move(name), std::move(value));
  }
}

const Value* Arguments::find(size_t index, std::string_view name) const {
  return index < positional.size() ? &positional[index] : findNamedEntry(named, name);
}

Value Arguments::get(size_t index, std::string_view name, const Value& fallback) const {
  const Value* value = find(index, name);
  return value != nullptr ? *value : fallback;
}

const Value& Arguments::require(size_t index, std::string_view name) const {
  const Value* value = find(index, name);
  if (value == nullptr) failInTemplate("the argument '{}' is missing", printable(name));
  return *value;
}

Arguments Arguments::without(size_t leading) const {
  Budget::spend(positional.size() + named.size());
  const auto skipped = static_cast<ptrdiff_t>(std::min(leading, positional.size()));
  return {Items(positional.begin() + skipped, positional.end()), named};
}

Value makeFunction(std::function<Value(const Arguments&)> body, int depth) {
  Budget::spend(kBlockSteps);
  return {std::make_shared<Function>(std::move(body), depthAround(depth))};
}

bool equal(const Value& left, const Value& right) {
  Budget::spend();
  if (left.isWhole() && right.isWhole()) return left.integer() == right.integer();
  if (left.isNumber() && right.isNumber()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kString)) return equalStrings(left.view(), right.view());
  if (left.is(Kind::kDict)) return equalDicts(left.entries(), right.entries());
  if (left.is(Kind::kList)) {
    return left.listKind() == right.listKind() && std::ranges::equal(left.items(), right.items(), equal);
  }
  return left.isMissing() || left.isSameAs(right);
}

const Value* findEntry(const Entries& entries, const Value& key) {
  const auto entry = std::ranges::find_if(entries, [&](const auto& held) { return equal(held.first, key); });
  return entry != entries.end() ? &entry->second : nullptr;
}

const Value* findNamedEntry(const Entries& entries, std::string_view key) {
  Budget::spend(entries.size() / 4);
  for (const auto& [name, value] : entries) {
    if (name.is(Kind::kString) && equalStrings(name.view(), key)) return &value;
  }
  return nullptr;
}

void setEntry(Entries& entries, const Value& key, Value value) {
  const auto entry = std::ranges::find_if(entries, [&](const auto& held) { return equal(held.first, key); });
  if (entry != entries.end()) {
    entry->second = std::move(value);
  } else {
    entries.emplace_back(key, std::move(value));
  }
}

Value iterate(const Value& value) {
  if (value.is(Kind::kList)) return value;
  Items items;
  if (value.is(Kind::kString)) {
    forEachCharacter(value.view(), [&](Character c) { items.emplace_back(value.text().slice(c.begin, c.end)); });
  } else if (value.is(Kind::kDict)) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (!value.is(Kind::kUndefined)) {
    value.failOnKind("something to loop over");
  }
  return items;
}

Items pairsOf(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.entries()) pairs.emplace_back(Items{key, value}, ListKind::kTuple);
  return pairs;
}

}  // namespace reprise::jinja
