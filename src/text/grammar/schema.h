#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/json_types.h"

namespace reprise {

// What the schemas of one guide, or those of a request's tools, have cost together.
struct SchemaWork {
  int64_t spent = 0;
};

// Reads the parts of one JSON schema. Errors are Errors, or nlohmann's for a keyword whose value has the wrong type.
class SchemaReader {
 public:
  // A strict reader refuses what cannot be enforced, and any other passes over it. It borrows `root` and `work`.
  SchemaReader(const Json& root, bool strict, SchemaWork& work)
      : root_(root), strict_(strict), work_(work), start_(work.spent) {}

  bool strict() const { return strict_; }
  void cannotEnforce(std::string_view what) const;

  // A unit is about the work of visiting one value. Throws beyond the limit, and from then on.
  void charge(size_t units);

  // The reference, if that is all that the schema says.
  std::optional<std::string> soleReference(const Json& schema);
  const Json& resolve(const std::string& reference);

  // One object with no $ref or allOf at its top, and no annotations.
  Json flatten(const Json& schema, int depth = 0);

  // For a flat schema with anyOf or oneOf: each choice together with the other keywords, and flat. Otherwise empty.
  std::vector<Json> choices(const Json& flat, int depth);

  // The values of const or enum that the other keywords allow.
  std::vector<Json> constants(const Json& flat) const;

  JsonTypes possibleTypes(const Json& schema, int depth = 0);

 private:
  void spend(const Json& schema);
  void merge(Json& into, const Json& other);
  void mergeKeyword(const std::string& keyword, Json& ours, const Json& theirs);
  bool excludeEachOther(const Json& a, const Json& b, int depth);

  const Json& root_;
  bool strict_;
  SchemaWork& work_;
  int64_t start_;
};

// Those of `type`. Without one, those that the keywords speak of, or else any.
JsonTypes declaredTypes(const Json& flat);

// Throws where an object has too many.
void checkPropertyCount(size_t count);

// The keyword's schema, or else the one that allows anything.
const Json& schemaOrAny(const Json& flat, const char* keyword);

Count countOf(const Json& flat, const char* leastKeyword, const char* mostKeyword);

struct Bound {
  double value = 0;
  bool exclusive = false;
};
std::optional<Bound> lowerBound(const Json& flat);
std::optional<Bound> upperBound(const Json& flat);

}  // namespace reprise
