#include "cache/reuse_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>

#include "base/enum_names.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/words.h"

namespace reprise {
namespace {

using Config = BlockReuseConfig;

struct Field {
  std::string_view key;
  std::string_view flag;
  std::variant<bool Config::*, int Config::*, std::vector<int> Config::*, BlockReusePolicy Config::*,
               SnapshotMode Config::*>
      member;
  int minimum = 0;
};

constexpr std::array kFields = {
    Field{"enable_reuse", "--no-reuse", &Config::enableReuse},
    Field{"partial_reuse", "--partial-reuse", &Config::partialReuse},
    Field{"policy", "--reuse-policy", &Config::policy},
    Field{"max_num_turns", "--max-num-turns", &Config::maxNumTurns, 1},
    Field{"swa_endpoint_rewind_tokens", "--swa-endpoint-rewind-tokens", &Config::swaEndpointRewindTokens},
    Field{"enable_branch_snapshot", "--branch-snapshot", &Config::enableBranchSnapshot},
    Field{"swa_scratch", "--swa-scratch", &Config::swaScratch},
    Field{"snapshots", "--snapshots", &Config::snapshots},
    Field{"snapshot_interval", "--snapshot-interval", &Config::snapshotInterval},
    Field{"snapshot_from_start", "--snapshot-from-start", &Config::snapshotFromStart, 1},
    Field{"snapshot_from_end", "--snapshot-from-end", &Config::snapshotFromEnd},
};

const Field& fieldNamed(std::string_view key) {
  for (const Field& field : kFields) {
    if (field.key == key) return field;
  }
  fail(ErrorKind::kInvalidInput, "BlockReuseConfig has no field \"{}\". Use one of {}.", key,
       listed(kFields, ", ", &Field::key));
}

[[noreturn]] void refuse(const Field& field, std::string_view complaint) {
  fail(ErrorKind::kInvalidInput, "{} ({}) {}.", field.key, field.flag, complaint);
}

void parse(const Field& field, std::string_view text, bool& value) {
  const bool on = text == "true" || text == "on";
  if (!on && text != "false" && text != "off") {
    refuse(field, fmt::format("is \"{}\", but must be one of true, false, on, off", text));
  }
  value = on;
}

template <class Enum>
requires std::is_enum_v<Enum>
void parse(const Field& field, std::string_view text, Enum& value) {
  const std::optional<Enum> chosen = enumNamed<Enum>(text);
  if (!chosen) refuse(field, fmt::format("is \"{}\", but must be one of {}", text, fmt::join(kEnumNames<Enum>, ", ")));
  value = *chosen;
}

void parse(const Field& field, std::string_view text, int& value) {
  const std::optional<int> number = parseAll<int>(text);
  if (!number) refuse(field, fmt::format("is \"{}\", but must be a whole number below 2^31", text));
  value = *number;
}

void parse(const Field& field, std::string_view text, std::vector<int>& values) {
  values.clear();
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    parse(field, text.substr(start, end - start), values.emplace_back());
    start = end + 1;
  }
}

void checkRange(const Field& field, int value) {
  if (value < field.minimum) refuse(field, fmt::format("is {}, but must be at least {}", value, field.minimum));
}

}  // namespace

void setField(BlockReuseConfig& config, std::string_view key, std::string_view value) {
  const Field& field = fieldNamed(key);
  std::visit([&](auto member) { parse(field, value, config.*member); }, field.member);
}

void validate(const BlockReuseConfig& config) {
  for (const Field& field : kFields) {
    if (const auto* number = std::get_if<int Config::*>(&field.member)) checkRange(field, config.**number);
    if (const auto* list = std::get_if<std::vector<int> Config::*>(&field.member)) {
      for (const int value : config.**list) checkRange(field, value);
    }
  }
  constexpr std::string_view kNeedsReuse = "needs reuse to be enabled. Leave it out, or drop --no-reuse";
  if (config.swaEndpointRewindTokens > 0) {
    const Field& field = fieldNamed("swa_endpoint_rewind_tokens");
    if (!config.enableReuse) refuse(field, kNeedsReuse);
    if (config.policy != BlockReusePolicy::kAllReusable) {
      refuse(field, "needs the policy all_reusable. Set it to 0, or change --reuse-policy");
    }
  }
  if (config.enableBranchSnapshot && !config.enableReuse) refuse(fieldNamed("enable_branch_snapshot"), kNeedsReuse);
}

}  // namespace reprise
