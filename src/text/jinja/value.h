#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/text.h"

namespace reprise::jinja {

class Value;
class Object;
struct Arguments;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

enum class Kind { kUndefined, kNone, kBool, kInteger, kFloat, kString, kList, kDict, kObject };

// Python's sequences are all held as lists, but print and test differently. A generator is true even when empty.
enum class ListKind { kList, kTuple, kDictView, kGenerator };

// A Python value as a template sees it. Only objects can change, so copies share their contents.
class Value {
 public:
  // Undefined. Not constexpr: GCC 12 miscompiles `const Value v = false ? other : Value()` where it is.
  Value() noexcept;
  // NOLINTBEGIN(google-explicit-constructor): values convert as freely as they do in a template.
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(std::same_as<bool> auto flag) : data_(flag) {}
  Value(int64_t integer) : data_(integer) {}
  Value(int integer) : data_(int64_t{integer}) {}
  Value(size_t count) : data_(static_cast<int64_t>(count)) {}
  Value(double number) : data_(number) {}
  Value(Text text);
  Value(Items items, ListKind kind = ListKind::kList);
  Value(Entries entries);  // whose keys must differ
  Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}
  // NOLINTEND(google-explicit-constructor)

  // `name` is for errors, and must outlive the value.
  static Value undefined(std::string_view name);
  // What the `safe` filter makes: a string that escapes for HTML whatever is added to it.
  static Value markup(Text text);

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool isWhole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool isNumber() const { return isWhole() || is(Kind::kFloat); }
  bool isMissing() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  bool isMarkup() const;
  bool isTrue() const;
  std::string_view typeName() const;

  // Each of these fails on a value of another kind.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Items& items() const;
  ListKind listKind() const;
  const Entries& entries() const;
  Object& object() const;
  void requireDefined() const;
  [[noreturn]] void failOnKind(std::string_view expected) const;

  // In characters, items or entries.
  size_t length() const;
  // How many containers deep it is, which is bounded so that no recursion over a value can overflow the stack.
  int depth() const;
  // Python's `is`.
  bool isSameAs(const Value& other) const { return data_ == other.data_; }

 private:
  struct String;
  struct List;
  struct Dict;
  template <class Content>
  const Content& content(std::string_view expected) const;

  // In the order of Kind.
  std::variant<std::string_view, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const String>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
};

// A loop, a namespace or a function.
class Object {
 public:
  virtual ~Object() = default;
  virtual std::string_view typeName() const = 0;
  virtual Value attribute(std::string_view /*name*/) { return {}; }
  virtual Value call(const Arguments& arguments);
  virtual int depth() const { return 0; }
};

struct Arguments {
  Items positional;
  Entries named;

  // Without a name, the argument is positional.
  void add(Value name, Value value);
  const Value* find(size_t index, std::string_view name) const;
  Value get(size_t index, std::string_view name, const Value& fallback = {}) const;
  const Value& require(size_t index, std::string_view name) const;
  Arguments without(size_t leading) const;
};

// `depth` is that of the deepest value which `body` holds.
Value makeFunction(std::function<Value(const Arguments&)> body, int depth = 0);

// Python's `==`.
bool equal(const Value& left, const Value& right);

const Value* findEntry(const Entries& entries, const Value& key);
const Value* findNamedEntry(const Entries& entries, std::string_view key);
void setEntry(Entries& entries, const Value& key, Value value);

// A list of what a loop over the value visits.
Value iterate(const Value& value);
// A dict's keys and values, as tuples.
Items pairsOf(const Value& dict);

// A fault in the template, or in what it was given.
template <class... Args>
[[noreturn]] void failInTemplate(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::kInvalidInput, format, std::forward<Args>(args)...);
}

}  // namespace reprise::jinja
