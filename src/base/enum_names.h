#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "reprise/cache.h"
#include "reprise/config.h"
#include "reprise/request.h"
#include "reprise/response.h"
#include "reprise/tools.h"

// What flags, JSON and Python call the values of the public enums, in each enum's order. Many are Edge-LLM's names.
namespace reprise {

template <class... Names>
constexpr auto nameList(Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...};
}

template <class Enum>
inline constexpr auto kEnumNames = nameList();

template <>
inline constexpr auto kEnumNames<WeightPrecision> = nameList("auto", "stored", "q8", "q4");
template <>
inline constexpr auto kEnumNames<KvPrecision> = nameList("f32", "f16", "q8");
template <>
inline constexpr auto kEnumNames<Device> = nameList("auto", "cpu", "cuda");
template <>
inline constexpr auto kEnumNames<BlockReusePolicy> = nameList("all_reusable", "per_request", "per_conversation");
template <>
inline constexpr auto kEnumNames<SnapshotMode> = nameList("auto", "manual");
template <>
inline constexpr auto kEnumNames<ContextCacheLookupPolicy> = nameList("use_cache", "bypass");
template <>
inline constexpr auto kEnumNames<ContextCacheCommitPolicy> = nameList("including_generated_tokens",
                                                                      "prefill_state_only");
template <>
inline constexpr auto kEnumNames<CacheReport::Mode> = nameList("vanilla", "hybrid", "spec");
template <>
inline constexpr auto kEnumNames<CacheReport::Kind> = nameList("standard", "no_reusable_prefix", "full_input_rewind");
template <>
inline constexpr auto kEnumNames<CacheReport::Source> = nameList("none", "memory", "disk");
template <>
inline constexpr auto kEnumNames<ToolChoice::Mode> = nameList("auto", "none", "required");
template <>
inline constexpr auto kEnumNames<GuidedDecodingParams::GuideType> = nameList("json_object", "json_schema", "regex",
                                                                             "ebnf", "structural_tag", "choice");
template <>
inline constexpr auto kEnumNames<FinishReason> = nameList("not-finished", "end-of-sequence", "max-length", "cancelled",
                                                          "error", "stop-words");

template <class Enum>
constexpr std::string_view enumName(Enum value) {
  return kEnumNames<Enum>.at(static_cast<size_t>(value));
}

template <class Enum>
constexpr std::optional<Enum> enumNamed(std::string_view name) {
  const auto found = std::ranges::find(kEnumNames<Enum>, name);
  if (found == kEnumNames<Enum>.end()) return std::nullopt;
  return static_cast<Enum>(found - kEnumNames<Enum>.begin());
}

}  // namespace reprise
