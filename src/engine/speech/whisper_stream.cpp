#include "engine/speech/whisper_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <string>

#include "base/ascii.h"
#include "base/error.h"
#include "base/utf8.h"
#include "engine/speech/languages.h"
#include "media/decode.h"

namespace reprise {
namespace {

// A transcript has room for the longest file, spoken fast.
constexpr size_t kReservedSegments = MediaLimits().maxSeconds;
constexpr size_t kReservedTokens = 16 * kReservedSegments;
constexpr size_t kReservedBytes = 6 * kReservedTokens;

// By Whisper's own rule, a window is empty where the model doubts that there is speech and is unsure of what it wrote.
// That lets "Thank you for watching" through for hiss, so here a steady sound confirms the doubt too.
bool heardNothing(float noSpeechProb, float averageLogProb, bool steady) {
  return noSpeechProb > 0.6F && (averageLogProb < -1 || steady);
}

std::vector<int32_t> encodePrompt(const Tokenizer& tokenizer, const Whisper& model, std::string_view prompt) {
  if (trimmed(prompt).empty()) return {};
  const std::string text = fmt::format(" {}", trimmed(prompt));
  std::vector<int32_t> ids;
  // The tokenizer takes "<|1.00|>" for a timestamp even in plain text, but not once it is cut in two.
  for (std::string_view rest = text; !rest.empty();) {
    const size_t mark = rest.find("<|");
    const std::string_view piece = mark == std::string_view::npos ? rest : rest.substr(0, mark + 1);
    for (const int32_t id : tokenizer.encode(piece)) {
      if (id < model.tokens.end) ids.push_back(id);
    }
    rest.remove_prefix(piece.size());
  }
  // Half of the context is for the prompt, whose end counts most.
  ids.erase(ids.begin(), ids.end() - std::min<int64_t>(std::ssize(ids), model.context / 2 - 1));
  ids.insert(ids.begin(), model.tokens.startOfPrompt);
  return ids;
}

}  // namespace

std::optional<std::string_view> chooseLanguage(const WhisperTokens& tokens, const TranscribeOptions& options) {
  const std::string code = languageCode(options.language);
  const bool detect = code.empty() || code == "auto";
  if (tokens.languages.empty()) {
    if ((detect || code == "en") && options.task == SpeechTask::kTranscribe) return "en";
    fail(ErrorKind::kInvalidInput, "this Whisper knows only English, so it cannot {}. Use one without .en in its name.",
         options.task == SpeechTask::kTranslate ? "translate"
                                                : fmt::format("transcribe \"{}\"", printable(options.language)));
  }
  if (detect) return std::nullopt;
  if (const auto found = tokens.languages.find(code); found != tokens.languages.end()) return found->first;
  fail(ErrorKind::kInvalidInput, "language is \"{}\", which this Whisper lacks. Leave it out, or choose from {}.",
       printable(options.language), fmt::join(std::views::keys(tokens.languages), ", "));
}

WhisperStream::WhisperStream(const Whisper& model, const Tokenizer& tokenizer, WhisperDevice& device, int index)
    : model_(model),
      tokenizer_(tokenizer),
      device_(device),
      index_(index),
      audio_(model.melBins, model.encoderRows * Whisper::kFramesPerRow),
      decoder_(model.tokens, model.decoder.vocabularySize(), model.context),
      detokenizer_(tokenizer) {
  segments_.reserve(model.context);
  prefix_.reserve(model.context);
  transcript_.segments.reserve(kReservedSegments);
  transcript_.tokens.reserve(kReservedTokens);
  transcript_.text.reserve(kReservedBytes);
}

uint64_t WhisperStream::memoryBytes(const Whisper& model) {
  const uint64_t samples = uint64_t{LogMel::kHop} * Whisper::kFramesPerRow * model.encoderRows;
  return (samples + model.decoder.vocabularySize()) * sizeof(float) + kReservedSegments * sizeof(Transcript::Segment) +
         kReservedTokens * sizeof(int32_t) + kReservedBytes;
}

void WhisperStream::start(const TranscribeOptions& options) {
  transcript_.language = chooseLanguage(model_.tokens, options).value_or("");
  transcript_.seconds = 0;
  transcript_.text.clear();
  transcript_.tokens.clear();
  transcript_.segments.clear();
  const std::vector<int32_t> prompt = encodePrompt(tokenizer_, model_, options.prompt);
  prefix_.assign(prompt.begin(), prompt.end());
  promptSize_ = prompt.size();
  task_ = options.task;
  timestamps_ = options.timestamps;
  phase_ = Phase::kEncode;
  interrupt_ = nullptr;
  audio_.reset();
}

Transcription::Progress WhisperStream::advance() {
  transcript_.seconds = audio_.seconds();
  if (phase_ == Phase::kEncode) return encode();
  if (phase_ == Phase::kListen) {
    listen();
  } else if (const auto [tokens, position] = decoder_.feed();
             !decoder_.read(device_.decode(index_, tokens, position))) {
    endWindow();
  }
  return Progress::kMore;
}

Transcription::Progress WhisperStream::encode() {
  if (audio_.exhausted()) return Progress::kDone;
  if (!audio_.ready()) return Progress::kNeedsAudio;
  // Given silence, the model writes "you" or "Thank you", and is sure of it.
  if (audio_.isSilent()) {
    audio_.moveOn(audio_.frames());
  } else if (!audio_.scanForPeak(device_.features())) {
    audio_.features(device_.features());
    steady_ = audio_.isSteady(device_.features());
    if (device_.encode(index_, interrupt_)) phase_ = Phase::kListen;
  }
  return Progress::kMore;
}

// After the start token alone, the model tells the language, or that there is no speech.
void WhisperStream::listen() {
  const WhisperTokens& tokens = model_.tokens;
  const std::span<const float> logits = device_.decode(index_, std::array{tokens.start}, 0);
  noSpeechProb_ = probabilityOf(tokens.noSpeech, logits);
  timestamps_ = timestamps_ || audio_.isLong();
  prefix_.resize(promptSize_);
  prefix_.push_back(tokens.start);
  if (!tokens.languages.empty()) {
    const auto language =
        transcript_.language.empty()
            ? std::ranges::max_element(tokens.languages, {}, [&](const auto& entry) { return logits[entry.second]; })
            : tokens.languages.find(transcript_.language);
    language_ = language->first;
    prefix_.push_back(language->second);
    prefix_.push_back(task_ == SpeechTask::kTranslate ? tokens.translate : tokens.transcribe);
  }
  if (!timestamps_) prefix_.push_back(tokens.noTimestamps);
  decoder_.start(prefix_, promptSize_ == 0 && prefix_.size() > 1 ? 1 : 0, timestamps_);
  phase_ = Phase::kDecode;
}

void WhisperStream::endWindow() {
  int heard = audio_.frames();
  if (!heardNothing(noSpeechProb_, decoder_.averageLogProb(), steady_)) {
    if (transcript_.language.empty()) transcript_.language = language_;
    if (!timestamps_) {
      segments_.assign(1, {decoder_.said()});
    } else if (const auto resume = cutIntoSegments(decoder_.said(), model_.tokens.firstTimestamp(), segments_)) {
      heard = std::clamp(*resume * Whisper::kFramesPerRow, 1, heard);
    }
    for (const WindowSegment& segment : segments_) append(segment);
  }
  audio_.moveOn(heard);
  phase_ = Phase::kEncode;
}

void WhisperStream::append(const WindowSegment& segment) {
  std::string& text = transcript_.text;
  const size_t firstByte = text.size();
  const size_t firstToken = transcript_.tokens.size();
  for (const int32_t id : segment.tokens) {
    transcript_.tokens.push_back(id);
    if (id < model_.tokens.end) detokenizer_.push(id, text);
  }
  detokenizer_.finish(text);
  if (firstByte == 0) text.erase(0, text.find_first_not_of(' '));
  if (text.size() == firstByte) return;

  // The model also writes times that lie in the padding.
  const auto secondsAt = [&](int frame) {
    const int64_t sample = (audio_.firstFrame() + std::min(frame, audio_.frames())) * LogMel::kHop;
    return std::min(static_cast<double>(sample) / LogMel::kSampleRate, audio_.seconds());
  };
  transcript_.segments.push_back({.start = secondsAt(segment.start * Whisper::kFramesPerRow),
                                  .end = secondsAt(segment.end.value_or(model_.encoderRows) * Whisper::kFramesPerRow),
                                  .firstByte = firstByte,
                                  .byteCount = text.size() - firstByte,
                                  .firstToken = firstToken,
                                  .tokenCount = segment.tokens.size(),
                                  .averageLogProb = decoder_.averageLogProb(),
                                  .noSpeechProb = noSpeechProb_});
}

}  // namespace reprise
