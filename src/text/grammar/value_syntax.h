#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/pattern.h"
#include "text/tools/call_format.h"

namespace reprise {

// Where a value stands, which some notations write differently.
enum class Place : uint8_t {
  kNested,
  kArguments,  // the object of a call's arguments, after its opening bracket
  kArgument,   // one of them
};

// How one notation writes values, as expressions of a grammar. It knows nothing of schemas.
class ValueSyntax {
 public:
  // Free keys differ from the named ones within this many characters.
  static constexpr size_t kKeyPrefix = 32;

  // JSON with some freedom in its white space.
  explicit ValueSyntax(Ebnf& ebnf) : ebnf_(ebnf), loose_(true) {}
  // A call's arguments, spaced as the template writes them.
  ValueSyntax(Ebnf& ebnf, const CallFormat& format) : ebnf_(ebnf), notation_(format.notation), quote_(format.quote) {}

  Ebnf& ebnf() const { return ebnf_; }
  bool sortsKeys() const { return notation_ == Notation::kGemma; }

  std::string constant(const Json& value, Place place) const;
  // Whether it is a string that, written without quotes, reads as another kind of value.
  bool passesForNoString(const Json& value, Place place) const;

  std::string string(Count length, Place place) const;
  std::string string(std::string_view pattern, PatternOptions options, Place place) const;

  // The keys of an object at this place. One that is free to choose is none of `taken`.
  std::string key(const std::string& name, Place place) const;
  std::string freeKey(const std::vector<std::string>& taken, Place place) const;
  std::string member(const std::string& key, const std::string& value, Place place) const;

  std::string separator(Place place) const;
  // Both take what stands between the brackets, which is "" if nothing may.
  std::string object(const std::string& members, bool mayBeEmpty, Place place) const;
  std::string array(const std::string& items, bool mayBeEmpty, Place place) const;
  // A value that is no string, as an argument of its own.
  std::string placed(const std::string& value, Place place) const;

 private:
  bool isXml(Place place) const { return notation_ == Notation::kXml && place != Place::kNested; }
  bool hasBareKeys(Place place) const;
  std::string rawEnd(Place place) const;
  std::string quoted(const std::string& body, char quote, Place place) const;
  std::string escapedString(Count length, char quote) const;
  std::string bracketed(const char* open, const std::string& inside, bool mayBeEmpty, const char* close) const;

  Ebnf& ebnf_;
  bool loose_ = false;
  Notation notation_ = Notation::kJson;
  std::string quote_;
};

}  // namespace reprise
