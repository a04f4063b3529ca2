#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

// In values visited and strings' bytes, since references let a short schema stand for a huge one.
constexpr int64_t kMaxWork = 400'000;
constexpr int64_t kMaxWorkTogether = 3 * kMaxWork;
constexpr size_t kBytesPerValue = 64;
constexpr size_t kComparisonsPerValue = 64;
constexpr size_t kKeywordsPerValue = 4;
constexpr size_t kMaxProperties = 500;
constexpr double kBeyondAnyContext = 1e8;

constexpr std::array<std::pair<std::string_view, JsonTypes>, 7> kTypeNames{{{"null", kNullType},
                                                                            {"boolean", kBooleanType},
                                                                            {"integer", kIntegerType},
                                                                            {"number", kIntegerType | kFractionType},
                                                                            {"string", kStringType},
                                                                            {"array", kArrayType},
                                                                            {"object", kObjectType}}};

struct Keyword {
  std::string_view name;
  JsonTypes about = 0;
  bool enforced = true;
};

constexpr JsonTypes kNumber = kIntegerType | kFractionType;

// Any other keyword is an annotation.
// clang-format off
constexpr auto kKeywords = std::to_array<Keyword>({
    {"$ref"}, {"allOf"}, {"anyOf"}, {"oneOf"}, {"type"}, {"const"}, {"enum"},
    {"minimum", kNumber}, {"maximum", kNumber}, {"exclusiveMinimum", kNumber}, {"exclusiveMaximum", kNumber},
    {"multipleOf", kNumber},
    {"minLength", kStringType}, {"maxLength", kStringType}, {"pattern", kStringType}, {"format", kStringType},
    {"items", kArrayType}, {"prefixItems", kArrayType}, {"additionalItems", kArrayType}, {"minItems", kArrayType},
    {"maxItems", kArrayType}, {"uniqueItems", kArrayType},
    {"properties", kObjectType}, {"required", kObjectType}, {"additionalProperties", kObjectType},
    {"unevaluatedProperties", kObjectType}, {"propertyNames", kObjectType}, {"minProperties", kObjectType},
    {"maxProperties", kObjectType},
    {"not", 0, false}, {"if", 0, false}, {"$dynamicRef", 0, false}, {"$recursiveRef", 0, false},
    {"contains", 0, false}, {"unevaluatedItems", 0, false}, {"patternProperties", 0, false},
    {"dependencies", 0, false}, {"dependentRequired", 0, false}, {"dependentSchemas", 0, false},
});
// clang-format on

const Keyword* findKeyword(std::string_view name) {
  const auto* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found != kKeywords.end() ? found : nullptr;
}

JsonTypes typesNamed(const Json& names) {
  JsonTypes types = 0;
  for (const Json& name : names) {
    const auto* found = std::ranges::find(kTypeNames, name.get<std::string>(), [](auto type) { return type.first; });
    if (found == kTypeNames.end()) {
      fail(ErrorKind::kInvalidInput, "the schema has the unknown type {}. Use one of JSON's.", printable(name.dump()));
    }
    types |= found->second;
  }
  return types;
}

Json namesOf(JsonTypes types) {
  Json names = Json::array();
  for (const auto& [name, bits] : kTypeNames) {
    if ((types & bits) == bits) names.push_back(name);
  }
  return names;
}

Json common(const Json& a, const Json& b) {
  const std::set<Json> inB(b.begin(), b.end());
  Json values = Json::array();
  std::copy_if(a.begin(), a.end(), std::back_inserter(values), [&](const Json& value) { return inB.contains(value); });
  return values;
}

// Makes `schema` demand `more` as well. One list takes every demand, so that many cause no deep nesting and no copying.
void demand(Json& schema, const Json& more) {
  if (schema.size() != 1 || !schema.contains("allOf") || !schema["allOf"].is_array()) {
    Json first = std::exchange(schema, Json::object());
    schema["allOf"].push_back(std::move(first));
  }
  schema["allOf"].push_back(more);
}

// Keys are found by linear search, so their number is bounded before any is sought.
void checkProperties(const Json& flat) {
  if (flat.contains("properties")) checkPropertyCount(flat["properties"].size());
}

std::optional<Bound> boundOf(const Json& flat, const char* inclusive, const char* exclusive, double sign) {
  std::optional<Bound> bound;
  const Json strict = flat.value(exclusive, Json(false));
  // In draft 4 the exclusive keyword is a flag on the other.
  if (flat.contains(inclusive)) bound = {flat[inclusive].get<double>(), strict == true};
  if (!strict.is_boolean() && (!bound || sign * strict.get<double>() >= sign * bound->value)) {
    bound = {strict.get<double>(), true};
  }
  return bound && std::isfinite(bound->value) ? bound : std::nullopt;
}

bool isWithinBounds(const Json& value, const Json& flat) {
  if (value.is_string()) {
    const int64_t length = countCharacters(value.get_ref<const std::string&>());
    const Count count = countOf(flat, "minLength", "maxLength");
    return length >= count.least && length <= count.most;
  }
  if (!value.is_number()) return true;
  const auto number = value.get<double>();
  const std::optional<Bound> low = lowerBound(flat);
  const std::optional<Bound> high = upperBound(flat);
  return (!low || (low->exclusive ? number > low->value : number >= low->value)) &&
         (!high || (high->exclusive ? number < high->value : number <= high->value)) &&
         (!flat.contains("multipleOf") || std::fmod(number, flat["multipleOf"].get<double>()) == 0);
}

}  // namespace

JsonTypes typeOfValue(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  if (value.is_structured()) return value.is_array() ? kArrayType : kObjectType;
  if (value.is_string()) return kStringType;
  return value.is_boolean() ? kBooleanType : kNullType;
}

JsonTypes declaredTypes(const Json& flat) {
  if (flat.contains("type")) return typesNamed(flat["type"]);
  JsonTypes types = 0;
  for (const auto& [name, value] : flat.items()) types |= findKeyword(name)->about;
  return types != 0 ? types : kAnyType;
}

void checkPropertyCount(size_t count) {
  if (count <= kMaxProperties) return;
  fail(ErrorKind::kInvalidInput, "an object of the schema has more than {} properties. Split it.", kMaxProperties);
}

const Json& schemaOrAny(const Json& flat, const char* keyword) {
  static const Json kAny = true;
  return flat.contains(keyword) ? flat[keyword] : kAny;
}

Count countOf(const Json& flat, const char* leastKeyword, const char* mostKeyword) {
  const auto read = [&](const char* keyword, double otherwise) {
    const double count = flat.value(keyword, otherwise);
    return count > kBeyondAnyContext ? Count::kUnbounded : static_cast<int64_t>(count > 0 ? count : 0);
  };
  const Count count{read(leastKeyword, 0), read(mostKeyword, Count::kUnbounded)};
  if (count.least > kMaxRepeats) {
    fail(ErrorKind::kInvalidInput, "the schema's {} is above the limit of {}. Lower it.", leastKeyword, kMaxRepeats);
  }
  return count;
}

std::optional<Bound> lowerBound(const Json& flat) { return boundOf(flat, "minimum", "exclusiveMinimum", 1); }
std::optional<Bound> upperBound(const Json& flat) { return boundOf(flat, "maximum", "exclusiveMaximum", -1); }

void SchemaReader::cannotEnforce(std::string_view what) const {
  if (strict_) fail(ErrorKind::kUnsupported, "the schema uses {}, which is not supported. Leave it out.", what);
}

std::optional<std::string> SchemaReader::soleReference(const Json& schema) {
  if (!schema.is_object()) return std::nullopt;
  charge(schema.size() / kKeywordsPerValue);
  std::optional<std::string> reference;
  for (const auto& [name, value] : schema.items()) {
    if (findKeyword(name) == nullptr) continue;
    if (reference) return std::nullopt;
    if (name == "$ref") reference = value.get<std::string>();
    if (name == "allOf" && value.size() == 1) reference = soleReference(value.at(0));
    if (!reference) return std::nullopt;
  }
  return reference;
}

const Json& SchemaReader::resolve(const std::string& reference) {
  if (reference != "#" && !reference.starts_with("#/")) {
    fail(ErrorKind::kUnsupported, "the schema's $ref \"{}\" does not start with #/. Put its target under $defs.",
         printable(reference));
  }
  const std::string path = percentDecoded(std::string_view(reference).substr(1));
  const Json* target = &root_;
  for (size_t at = 0, end = 0; at < path.size(); at = end) {
    end = path.find('/', at + 1);
    const Json::json_pointer step(path.substr(at, end - at));
    if (target->is_object()) charge(target->size() / kComparisonsPerValue);
    if (!target->contains(step)) {
      fail(ErrorKind::kInvalidInput, "the schema's $ref \"{}\" leads nowhere. Define it.", printable(reference));
    }
    target = &target->at(step);
  }
  return *target;
}

void SchemaReader::charge(size_t units) {
  work_.spent += static_cast<int64_t>(units);
  if (work_.spent - start_ <= kMaxWork && work_.spent <= kMaxWorkTogether) return;
  fail(ErrorKind::kInvalidInput, "the schema is too large once its $ref, allOf and anyOf are expanded. Simplify it.");
}

void SchemaReader::spend(const Json& schema) {
  charge(1 + (schema.is_string() ? schema.get_ref<const std::string&>().size() / kBytesPerValue : 0));
  if (!schema.is_structured()) return;
  for (auto item = schema.begin(); item != schema.end(); ++item) {
    if (schema.is_object()) charge(item.key().size() / kBytesPerValue);
    spend(*item);
  }
}

Json SchemaReader::flatten(const Json& schema, int depth) {
  if (depth > kMaxGuideDepth) {
    fail(ErrorKind::kInvalidInput, "the schema nests more than {} levels deep, or is defined by itself. Flatten it.",
         kMaxGuideDepth);
  }
  if (schema.is_boolean()) return schema.get<bool>() ? Json::object() : Json{{"type", Json::array()}};
  if (!schema.is_object()) {
    fail(ErrorKind::kInvalidInput, "a schema must be an object, but one is {}.", printable(schema.dump()));
  }
  Json flat = Json::object();
  charge(1 + schema.size());
  for (const auto& [name, value] : schema.items()) {
    const Keyword* keyword = findKeyword(name);
    if (keyword == nullptr || value.is_null()) continue;
    spend(value);
    if (!keyword->enforced) {
      cannotEnforce(name);
    } else if (name != "$ref" && name != "allOf" && name != "const") {
      flat[name] = value;
    }
  }
  checkProperties(flat);
  if (schema.contains("const")) merge(flat, {{"enum", Json::array({schema["const"]})}});
  // OpenAPI's readers, such as pydantic, need the tag even where each choice gives it a default.
  if (schema.contains("discriminator") && schema["discriminator"].contains("propertyName")) {
    spend(schema["discriminator"]["propertyName"]);
    merge(flat, {{"required", Json::array({schema["discriminator"]["propertyName"]})}});
  }
  if (schema.contains("$ref")) merge(flat, flatten(resolve(schema["$ref"].get<std::string>()), depth + 1));
  if (schema.contains("allOf")) {
    for (const Json& part : schema["allOf"]) merge(flat, flatten(part, depth + 1));
  }
  return flat;
}

void SchemaReader::merge(Json& into, const Json& other) {
  // A property that only one side names is an additional one to the other.
  const auto narrow = [this](Json& schema, const Json& by) {
    if (!schema.contains("properties") || !by.contains("additionalProperties")) return;
    for (const auto& [name, property] : schema["properties"].items()) {
      if (!by.contains("properties") || !by["properties"].contains(name)) {
        spend(by["additionalProperties"]);
        demand(property, by["additionalProperties"]);
      }
    }
  };
  Json theirs = other;
  narrow(theirs, into);
  narrow(into, other);
  if ((into.contains("prefixItems") && other.contains("items")) ||
      (into.contains("items") && other.contains("prefixItems"))) {
    cannotEnforce("prefixItems and items in different parts of an allOf or anyOf");
  }
  for (const auto& [name, value] : theirs.items()) {
    if (!into.emplace(name, Json(value)).second) mergeKeyword(name, into[name], value);
  }
  checkProperties(into);
}

void SchemaReader::mergeKeyword(const std::string& keyword, Json& ours, const Json& theirs) {
  if (ours == theirs) return;
  const bool areNumbers = ours.is_number() && theirs.is_number();
  if (keyword == "type") {
    ours = namesOf(typesNamed(ours) & typesNamed(theirs));
  } else if (areNumbers && (keyword.starts_with("min") || keyword == "exclusiveMinimum")) {
    if (theirs > ours) ours = theirs;
  } else if (areNumbers && (keyword.starts_with("max") || keyword == "exclusiveMaximum")) {
    if (theirs < ours) ours = theirs;
  } else if (keyword == "required") {
    for (const Json& name : theirs) ours.push_back(name);
  } else if (keyword == "enum") {
    spend(ours);
    ours = common(ours, theirs);
  } else if (keyword == "properties") {
    for (const auto& [name, property] : theirs.items()) {
      if (!ours.emplace(name, Json(property)).second) demand(ours[name], property);
    }
  } else if (keyword == "additionalProperties" || (keyword == "items" && !ours.is_array() && !theirs.is_array())) {
    demand(ours, theirs);
  } else {
    cannotEnforce(fmt::format("{} twice over, through allOf, anyOf or $ref", keyword));
  }
}

std::vector<Json> SchemaReader::choices(const Json& flat, int depth) {
  const char* keyword = flat.contains("oneOf") ? "oneOf" : "anyOf";
  if (!flat.contains(keyword)) return {};
  Json rest = flat;
  rest.erase(keyword);
  std::vector<Json> all;
  for (const Json& choice : flat[keyword].get_ref<const Json::array_t&>()) {
    // A reference that is left alone may be recursive.
    const bool isAlone = rest.empty() && soleReference(choice);
    all.push_back(isAlone ? choice : flatten({{"allOf", Json::array({rest, choice})}}, depth + 1));
  }
  if (all.empty()) fail(ErrorKind::kInvalidInput, "the schema has an empty {}. Give it a choice.", keyword);
  if (!strict_ || !flat.contains("oneOf")) return all;
  std::vector<Json> flats;
  for (const Json& choice : all) {
    const Json next = flatten(choice, depth + 1);
    for (const Json& earlier : flats) {
      if (!excludeEachOther(earlier, next, depth)) cannotEnforce("oneOf with choices that may overlap, unlike anyOf");
    }
    flats.push_back(next);
  }
  return all;
}

// By their types, their constants, or a property that one of them requires.
bool SchemaReader::excludeEachOther(const Json& a, const Json& b, int depth) {
  const auto typesOf = [](const Json& flat) { return flat.contains("type") ? declaredTypes(flat) : kAnyType; };
  const JsonTypes shared = typesOf(a) & typesOf(b);
  spend(a);
  spend(b);
  if (shared == 0) return true;
  if (a.contains("enum") && b.contains("enum")) return common(a["enum"], b["enum"]).empty();
  // What is written for a schema is of its declared types.
  if ((declaredTypes(a) & typesOf(b)) != kObjectType || (declaredTypes(b) & typesOf(a)) != kObjectType) return false;
  const auto property = [&](const Json& flat, const std::string& name) {
    const bool named = flat.contains("properties") && flat["properties"].contains(name);
    return flatten(named ? flat["properties"][name] : schemaOrAny(flat, "additionalProperties"), depth + 1);
  };
  for (const Json* one : {&a, &b}) {
    for (const std::string& name : one->value("required", std::vector<std::string>())) {
      if (excludeEachOther(property(a, name), property(b, name), depth + 1)) return true;
    }
  }
  return false;
}

std::vector<Json> SchemaReader::constants(const Json& flat) const {
  const JsonTypes types = flat.contains("type") ? declaredTypes(flat) : kAnyType;
  std::vector<Json> values;
  JsonTypes found = 0;
  for (const Json& value : flat["enum"].get_ref<const Json::array_t&>()) {
    if ((typeOfValue(value) & types) == 0 || !isWithinBounds(value, flat)) continue;
    values.push_back(value);
    found |= typeOfValue(value);
  }
  for (const auto& [name, value] : flat.items()) {
    const JsonTypes about = findKeyword(name)->about & found;
    if ((about & (kArrayType | kObjectType)) != 0 || (about != 0 && name == "pattern")) {
      cannotEnforce(name + " beside enum or const");
    }
  }
  return values;
}

JsonTypes SchemaReader::possibleTypes(const Json& schema, int depth) {
  const Json flat = flatten(schema, depth);
  const std::vector<Json> parts = choices(flat, depth);
  if (parts.empty() && !flat.contains("enum")) return declaredTypes(flat);
  JsonTypes types = 0;
  for (const Json& part : parts) types |= possibleTypes(part, depth + 1);
  if (!parts.empty()) return types;
  for (const Json& value : constants(flat)) types |= typeOfValue(value);
  return types;
}

}  // namespace reprise
