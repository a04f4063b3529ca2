#include "models/speech/whisper_tokens.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "models/config.h"

namespace reprise {
namespace {

int32_t requireId(const Settings& settings, std::string_view key, int vocabulary) {
  if (const std::optional<int> id = settings.count(key, vocabulary - 1)) return *id;
  fail(ErrorKind::kInvalidInput,
       "{} is missing. Copy generation_config.json from the openai/whisper model that this one was made from.",
       settings.describe(key));
}

// As in transformers, an id outside the vocabulary suppresses nothing.
std::vector<int32_t> idsInside(const std::vector<int64_t>& ids, int vocabulary) {
  std::vector<int32_t> inside;
  for (const int64_t id : ids) {
    if (id >= 0 && id < vocabulary) inside.push_back(static_cast<int32_t>(id));
  }
  return inside;
}

void readLanguages(const Settings& settings, int vocabulary, WhisperTokens& tokens) {
  const Settings languages = settings.section("lang_to_id");
  for (const std::string& key : languages.keys()) {
    if (key.size() <= 4 || !key.starts_with("<|") || !key.ends_with("|>")) {
      refuseSetting("a key of " + settings.describe("lang_to_id"), key, "tokens such as <|en|>");
    }
    tokens.languages[key.substr(2, key.size() - 4)] = requireId(languages, key, vocabulary);
  }
  tokens.transcribe = requireId(settings.section("task_to_id"), "transcribe", vocabulary);
  tokens.translate = requireId(settings.section("task_to_id"), "translate", vocabulary);
}

}  // namespace

WhisperTokens readWhisperTokens(const Checkpoint& checkpoint, int vocabulary) {
  const Settings settings = generationSettings(checkpoint);
  WhisperTokens tokens;
  tokens.noTimestamps = requireId(settings, "no_timestamps_token_id", vocabulary);
  tokens.start = requireId(settings, "decoder_start_token_id", vocabulary);
  const std::vector<int32_t> ends = idsInside(settings.integers("eos_token_id"), vocabulary);
  tokens.end = ends.empty() ? requireId(settings, "eos_token_id", vocabulary) : ends.front();
  if (tokens.end < 1 || tokens.end + 2 >= tokens.noTimestamps || tokens.firstTimestamp() == vocabulary) {
    fail(ErrorKind::kInvalidInput,
         "{} is {}, but must lie between the end token, {}, and the timestamps. Check that the file belongs to this "
         "model.",
         settings.describe("no_timestamps_token_id"), tokens.noTimestamps, tokens.end);
  }
  // No file names the first of these, and older ones name neither.
  tokens.noSpeech = tokens.noTimestamps - 1;
  tokens.startOfPrompt = settings.count("prev_sot_token_id", vocabulary - 1).value_or(tokens.noTimestamps - 2);
  if (settings.flag("is_multilingual").value_or(settings.has("lang_to_id"))) {
    readLanguages(settings, vocabulary, tokens);
  }
  tokens.suppressed = idsInside(settings.integers("suppress_tokens"), vocabulary);
  tokens.suppressedAtStart = idsInside(settings.integers("begin_suppress_tokens"), vocabulary);
  tokens.latestFirstTimestamp =
      std::min(settings.count("max_initial_timestamp_index", kMaxChannels).value_or(vocabulary),
               vocabulary - 1 - tokens.firstTimestamp());
  return tokens;
}

}  // namespace reprise
