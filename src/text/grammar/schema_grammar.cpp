#include "text/grammar/schema_grammar.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "text/grammar/scalar_patterns.h"
#include "text/grammar/schema.h"
#include "text/grammar/value_syntax.h"

namespace reprise {
namespace {

constexpr size_t kMaxConstants = 5'000;
// So many bytes of a regex cost a unit of the reader's work, before it is translated and after.
constexpr size_t kPatternBytesPerUnit = 2;
constexpr size_t kRegexBytesPerUnit = 16;

// Nothing where no value is allowed.
using Expression = std::optional<std::string>;

struct Member {
  std::string name;
  std::string expression;
  bool required = false;
};

class Converter {
 public:
  Converter(const Json& root, bool strict, const ValueSyntax& syntax, SchemaWork& work)
      : reader_(root, strict, work), syntax_(syntax), ebnf_(syntax.ebnf()) {}

  std::string required(const Json& schema, Place place, int depth) {
    return orAnything(value(schema, place, depth), place);
  }

  ArgumentTypes takeArgumentTypes() { return std::move(argumentTypes_); }

 private:
  template <class Make, class Otherwise>
  auto attempt(const Make& make, const Otherwise& otherwise) -> decltype(make()) {
    try {
      return make();
    } catch (const Error&) {
      if (reader_.strict() || ebnf_.isFull()) throw;
    } catch (const Json::exception& error) {
      if (reader_.strict()) fail(ErrorKind::kInvalidInput, "a keyword of the schema is malformed: {}.", error.what());
    }
    return otherwise();
  }

  // Where a lenient reader finds no way, any value will do.
  std::string orAnything(const Expression& expression, Place place) {
    if (expression) return *expression;
    if (reader_.strict()) fail(ErrorKind::kInvalidInput, "the schema allows no value. Check its types and bounds.");
    return anything(place);
  }

  Expression value(const Json& schema, Place place, int depth) {
    return attempt([&] { return convert(schema, place, depth); }, [&] { return anything(place); });
  }

  Expression convert(const Json& schema, Place place, int depth) {
    if (const std::optional<std::string> target = reader_.soleReference(schema)) {
      return named(*target, reader_.resolve(*target), place,
                   [&](const Json& body) { return value(body, place, depth + 1); });
    }
    const Json flat = reader_.flatten(schema, depth);
    const auto make = [&](const Json& body) { return ofFlat(body, place, depth); };
    // The references in these choices are expanded to add the requirement, so the whole stands in for them.
    const bool mayRecur = flat.contains("required") && (flat.contains("oneOf") || flat.contains("anyOf"));
    return mayRecur ? named(flat.dump(), flat, place, make) : make(flat);
  }

  Expression ofFlat(const Json& flat, Place place, int depth) {
    std::vector<std::string> options;
    const std::vector<Json> choices = reader_.choices(flat, depth);
    for (const Json& choice : choices) {
      if (const Expression option = value(choice, place, depth + 1)) options.push_back(*option);
    }
    if (choices.empty())
      options = place == Place::kArguments ? ofTypes(flat, kObjectType, place, depth) : plain(flat, place, depth);
    return options.empty() ? Expression() : ebnf_.anyOf(options);
  }

  std::vector<std::string> plain(const Json& flat, Place place, int depth) {
    if (flat.empty()) return {anything(place)};
    if (!flat.contains("enum")) return ofTypes(flat, declaredTypes(flat), place, depth);
    std::vector<std::string> options;
    const std::vector<Json> constants = reader_.constants(flat);
    const bool mixed = !std::ranges::all_of(constants, [](const Json& constant) { return constant.is_string(); });
    for (const Json& constant : constants) {
      if (!mixed || !syntax_.passesForNoString(constant, place)) options.push_back(syntax_.constant(constant, place));
    }
    if (options.size() > kMaxConstants) {
      fail(ErrorKind::kInvalidInput, "an enum of the schema has more than {} values. Use a pattern.", kMaxConstants);
    }
    return options;
  }

  // A rule that what `make` writes may refer to.
  template <class Make>
  Expression named(const std::string& key, const Json& schema, Place place, const Make& make) {
    if (const auto known = references_.find({key, place}); known != references_.end()) return known->second;
    // This throws for one that leads back to itself before any bracket.
    reader_.possibleTypes(schema);
    std::string name = references_[{key, place}] = ebnf_.newName();
    ebnf_.define(name, orAnything(attempt([&] { return make(schema); }, [] { return Expression(); }), place));
    return name;
  }

  std::string anything(Place place) {
    const auto [entry, isNew] = references_.try_emplace({"", place});
    if (!isNew) return entry->second;
    entry->second = ebnf_.newName();
    const JsonTypes types = place == Place::kArguments ? kObjectType : kAnyType;
    ebnf_.define(entry->second, ebnf_.anyOf(ofTypes(Json::object(), types, place, 0)));
    return entry->second;
  }

  std::vector<std::string> ofTypes(const Json& flat, JsonTypes types, Place place, int depth) {
    std::vector<std::string> options;
    const auto add = [&](const Expression& option) {
      if (option) options.push_back(*option);
    };
    if ((types & kObjectType) != 0) add(object(flat, place, depth));
    if ((types & kArrayType) != 0) add(array(flat, place, depth));
    if ((types & kStringType) != 0) add(string(flat, place));
    if ((types & kIntegerType) != 0) {
      if (const auto pattern = numberPattern(flat, (types & kFractionType) == 0, reader_)) {
        // What stands for any value must still be written once the limit is reached.
        if (!flat.empty()) reader_.charge(pattern->size() / kRegexBytesPerUnit);
        add(syntax_.placed(ebnf_.regex(*pattern), place));
      }
    }
    if ((types & kBooleanType) != 0) {
      for (const bool truth : {true, false}) add(syntax_.constant(truth, place));
    }
    if ((types & kNullType) != 0) add(syntax_.constant(nullptr, place));
    return options;
  }

  // The schema of a part, which is free if the keyword is missing.
  Expression part(const Json& flat, const char* keyword, Place place, int depth) {
    return flat.contains(keyword) ? value(flat[keyword], place, depth + 1) : anything(place);
  }

  Expression string(const Json& flat, Place place) {
    using Ends = PatternOptions::Ends;
    const Count length = countOf(flat, "minLength", "maxLength");
    if (length.least > length.most) return std::nullopt;
    const auto ofLength = [&] { return syntax_.string(length, place); };
    if (flat.contains("pattern")) {
      // A tool's pattern such as \S asks only for a part. A guide's is usually meant as the whole.
      const PatternOptions options{.length = length,
                                   .ends = reader_.strict() ? Ends::kOpenOppositeAnchor : Ends::kOpen};
      const auto ofPattern = [&] {
        const auto pattern = flat["pattern"].get<std::string>();
        reader_.charge(pattern.size() / kPatternBytesPerUnit);
        return syntax_.string(pattern, options, place);
      };
      return attempt(ofPattern, ofLength);
    }
    const std::optional<std::string_view> format = formatPattern(flat.value("format", ""));
    if (!format) return ofLength();
    reader_.charge(format->size() / kPatternBytesPerUnit);
    try {
      return syntax_.string(*format, {.length = length}, place);
    } catch (const Error&) {
      return ofLength();  // a length binds, where a format only annotates
    }
  }

  // At least one, with separators between them.
  std::string list(const std::string& item, Count count, Place place) {
    if (count.most == 1) return item;
    return item + " " + ebnf_.repeat(ebnf_.rule(syntax_.separator(place) + " " + item), count.after(1));
  }

  Expression array(const Json& flat, Place place, int depth) {
    const Count count = countOf(flat, "minItems", "maxItems");
    if (flat.value("uniqueItems", false) && count.most > 1) reader_.cannotEnforce("uniqueItems");
    // Before draft 2020, `items` was the list of the first ones.
    const bool isOldTuple = flat.contains("items") && flat["items"].is_array();
    const Json first = flat.value(isOldTuple ? "items" : "prefixItems", Json::array());
    const char* others = isOldTuple ? "additionalItems" : "items";
    std::string items;
    int64_t written = 0;
    for (; written < std::min(std::ssize(first), count.most); ++written) {
      if (written > 0) items += " " + syntax_.separator(Place::kNested) + " ";
      items += required(first.at(written), Place::kNested, depth + 1);
    }
    const bool wantsMore = written < count.most && (written == 0 || flat.contains(others) || written < count.least);
    const Expression item = wantsMore ? part(flat, others, Place::kNested, depth) : Expression();
    if (count.least > (item ? count.most : written)) return std::nullopt;
    if (item) {
      const Count left = count.after(written);
      const std::string more = list(*item, left, Place::kNested);
      items += written == 0
                   ? more
                   : fmt::format(" ({} {}){}", syntax_.separator(Place::kNested), more, left.least > 0 ? "" : "?");
    }
    return syntax_.array(items, written == 0 && count.least == 0, place);
  }

  // Nothing where a required one can have no value.
  std::optional<std::vector<Member>> namedMembers(const Json& flat, const char* others, Place place, int depth) {
    Json properties = flat.value("properties", Json::object());
    std::set<std::string> needed;
    // Draft 3 had a flag of this name.
    const Json names = flat.value("required", Json::array());
    // An allOf may have listed each name twice.
    checkPropertyCount(ceilDiv(names.size(), 2));
    for (const Json& name : names.is_boolean() ? Json::array() : names) {
      needed.insert(name.get<std::string>());
      // It stands for the schema of the others, which may be too large to copy for each.
      properties.emplace(name.get<std::string>(), Json(Json::value_t::discarded));
    }
    const Place inner = place == Place::kArguments ? Place::kArgument : Place::kNested;
    std::vector<Member> members;
    for (const auto& [name, property] : properties.get_ref<const Json::object_t&>()) {
      const Json& schema = property.is_discarded() ? schemaOrAny(flat, others) : property;
      Expression content = value(schema, inner, depth + 1);
      if (!content && !needed.contains(name)) continue;
      if (!content && reader_.strict()) return std::nullopt;
      if (inner == Place::kArgument) {
        const JsonTypes types = attempt([&] { return reader_.possibleTypes(schema); }, [] { return kAnyType; });
        argumentTypes_[name] |= content ? types : kAnyType;
      }
      const std::string key = syntax_.key(name, keyPlace(place));
      members.push_back(
          {name, syntax_.member(key, content ? *content : anything(inner), keyPlace(place)), needed.contains(name)});
    }
    if (syntax_.sortsKeys()) std::ranges::stable_sort(members, {}, [](const Member& m) { return lowerCase(m.name); });
    return members;
  }

  static Place keyPlace(Place place) { return place == Place::kArguments ? place : Place::kNested; }

  // Nothing where any string will do.
  std::optional<Json> keySchema(const Json& flat, int depth) {
    if (!flat.contains("propertyNames")) return std::nullopt;
    const Json anyString = {{"type", "string"}};
    Json names = reader_.flatten({{"allOf", Json::array({anyString, flat["propertyNames"]})}}, depth + 1);
    if (names == anyString) return std::nullopt;
    return std::make_optional(std::move(names));
  }

  // One member that the schema does not name. Models invent them, so beside named ones they must be asked for.
  Expression freeMember(const Json& flat, const char* others, Place place, int depth) {
    std::vector<std::string> taken = flat.contains("required") && flat["required"].is_array()
                                         ? flat["required"].get<std::vector<std::string>>()
                                         : std::vector<std::string>();
    const Json properties = flat.value("properties", Json::object());
    for (const auto& [name, property] : properties.items()) taken.push_back(name);
    const bool namesAll = !taken.empty() || (flat.contains("properties") && place == Place::kArguments);
    if (namesAll && !flat.contains(others)) return std::nullopt;
    const Expression content =
        part(flat, others, place == Place::kArguments ? Place::kArgument : Place::kNested, depth);
    if (!content) return std::nullopt;

    const std::optional<Json> names = keySchema(flat, depth);
    for (const std::string& name : taken) reader_.charge(std::min(name.size(), ValueSyntax::kKeyPrefix));
    const bool byNames = names && taken.empty() && place != Place::kArguments && !syntax_.sortsKeys();
    const Expression key = byNames ? value(*names, Place::kNested, depth + 1) : syntax_.freeKey(taken, keyPlace(place));
    return key ? ebnf_.rule(syntax_.member(*key, *content, keyPlace(place))) : Expression();
  }

  Expression object(const Json& flat, Place place, int depth) {
    const char* others = flat.contains("additionalProperties") ? "additionalProperties" : "unevaluatedProperties";
    std::optional<std::vector<Member>> members = namedMembers(flat, others, place, depth);
    if (!members) return std::nullopt;
    if (!members->empty() && keySchema(flat, depth)) reader_.cannotEnforce("propertyNames beside named properties");
    const Count count = countOf(flat, "minProperties", "maxProperties");
    const int64_t needed = std::ranges::count_if(*members, &Member::required);
    // Free keys may repeat, so they cannot be counted on.
    if (count.least > std::max<int64_t>(needed, 1)) reader_.cannotEnforce("minProperties above the number required");
    if (count.most < std::ssize(*members)) reader_.cannotEnforce("maxProperties below the number of properties");
    const int64_t room = count.after(std::ssize(*members)).most;
    // Without free members, the arguments of a tool with a flawed schema are still held to the named ones.
    const Expression extra =
        room > 0 ? attempt([&] { return freeMember(flat, others, place, depth); }, [] { return Expression(); })
                 : Expression();
    if (extra) members->push_back({"", list(*extra, {1, room}, keyPlace(place))});
    if (members->empty() && count.least > 0) return std::nullopt;
    return syntax_.object(inOrder(*members, keyPlace(place)), needed == 0 && count.least == 0, place);
  }

  // At least one of the members, with all that are required.
  std::string inOrder(const std::vector<Member>& members, Place place) {
    std::string following;
    std::vector<std::string> starts;
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      const std::string fromHere = ebnf_.rule(member->expression + " " + following);
      if (member->required) starts.clear();
      starts.push_back(fromHere);
      const std::string separated = syntax_.separator(place) + " " + fromHere;
      following = ebnf_.rule(
          member->required ? separated : separated + " | " + (following.empty() ? ebnf_.literal("") : following));
    }
    return starts.empty() ? "" : ebnf_.anyOf(starts);
  }

  SchemaReader reader_;
  const ValueSyntax& syntax_;
  Ebnf& ebnf_;
  std::map<std::pair<std::string, Place>, std::string> references_;  // "" is the one to any value
  ArgumentTypes argumentTypes_;
};

}  // namespace

std::string schemaGrammar(const Json& schema, Ebnf& ebnf, SchemaWork& work) {
  const ValueSyntax syntax(ebnf);
  return Converter(schema, true, syntax, work).required(schema, Place::kNested, 0);
}

std::string argumentsGrammar(const Json& schema, const CallFormat& format, Ebnf& ebnf, SchemaWork& work,
                             ArgumentTypes& types) {
  const ValueSyntax syntax(ebnf, format);
  Converter converter(schema, false, syntax, work);
  std::string arguments = converter.required(schema, Place::kArguments, 0);
  types = converter.takeArgumentTypes();
  return arguments;
}

}  // namespace reprise
