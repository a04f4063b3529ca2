#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "api/audio_reader.h"
#include "api/subtitles.h"
#include "base/error.h"
#include "base/utf8.h"
#include "server/audio/audio_service.h"
#include "server/audio/form.h"
#include "server/protocols/json_text.h"
#include "server/protocols/routes.h"

namespace reprise::server {
namespace {

enum class Format { kJson, kText, kVerboseJson, kSrt, kVtt };
constexpr std::array<std::string_view, 5> kFormats = {"json", "text", "verbose_json", "srt", "vtt"};

struct Order {
  std::string file;
  TranscribeOptions options;
  Format format = Format::kJson;
  bool streams = false;
};

Format readResponseFormat(const Form& form) {
  const std::string name = form.text("response_format").value_or("json");
  const auto* found = std::ranges::find(kFormats, name);
  if (found != kFormats.end()) return static_cast<Format>(found - kFormats.begin());
  fail(ErrorKind::kInvalidInput, "response_format must be json, text, verbose_json, srt or vtt, but is \"{}\".",
       printable(name));
}

// Python's clients may write a flag as Python does.
bool readFlag(const Form& form, std::string_view name) {
  const std::string value = form.text(name).value_or("false");
  if (value == "true" || value == "True" || value == "1") return true;
  if (value == "false" || value == "False" || value == "0") return false;
  fail(ErrorKind::kInvalidInput, "{} must be true or false, but is \"{}\".", name, printable(value));
}

Order readOrder(const Form& form, const TranscribeOptions& defaults) {
  const auto file = form.file("file");
  if (!file) fail(ErrorKind::kInvalidInput, "the request has no field called file. Send the audio in it.");
  Order order{std::string(*file), defaults, readResponseFormat(form), readFlag(form, "stream")};
  order.options.language = form.text("language").value_or(defaults.language);
  order.options.prompt = form.text("prompt").value_or(defaults.prompt);
  const bool timed = order.format != Format::kJson && order.format != Format::kText;
  order.options.timestamps = defaults.timestamps || timed;
  if (order.streams && timed) {
    fail(ErrorKind::kUnsupported, "a stream has no times. Drop stream, or set response_format to json.");
  }
  for (const std::string_view granularity : form.all("timestamp_granularities")) {
    if (granularity == "segment") continue;
    fail(ErrorKind::kUnsupported, "timestamp_granularities has \"{}\", but only segment is supported.",
         printable(granularity));
  }
  return order;
}

// Clients take a high one as a sign that the model repeats itself.
float compressionRatio(std::string_view text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> packed(size);
  compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
  return static_cast<float>(text.size()) / static_cast<float>(size);
}

JsonText usageOf(const Transcript& transcript) {
  return object({{"type", "duration"}, {"seconds", std::llround(std::ceil(transcript.seconds))}});
}

JsonText verboseOf(const Transcript& transcript, SpeechTask task) {
  std::vector<JsonText> segments;
  for (const Transcript::Segment& segment : transcript.segments) {
    segments.push_back(object({{"id", segments.size()},
                               {"seek", std::llround(segment.start * 100)},
                               {"start", static_cast<float>(segment.start)},
                               {"end", static_cast<float>(segment.end)},
                               {"text", transcript.textOf(segment)},
                               {"tokens", list(transcript.tokensOf(segment))},
                               {"temperature", 0},
                               {"avg_logprob", segment.averageLogProb},
                               {"compression_ratio", compressionRatio(transcript.textOf(segment))},
                               {"no_speech_prob", segment.noSpeechProb}}));
  }
  return object({{"task", toString(task)},
                 {"language", languageName(transcript.language)},
                 {"duration", static_cast<float>(transcript.seconds)},
                 {"text", transcript.text},
                 {"segments", list(segments)},
                 {"usage", usageOf(transcript)}});
}

HttpResponse responseOf(const Transcript& transcript, const Order& order) {
  constexpr const char* kPlain = "text/plain; charset=utf-8";
  if (order.format == Format::kText) return {200, transcript.text + "\n", kPlain};
  if (order.format == Format::kSrt) return {200, subtitlesOf(transcript, SubtitleFormat::kSrt), kPlain};
  if (order.format == Format::kVtt)
    return {200, subtitlesOf(transcript, SubtitleFormat::kVtt), "text/vtt; charset=utf-8"};
  if (order.format == Format::kVerboseJson) return {200, verboseOf(transcript, order.options.task).text()};
  return {200, object({{"text", transcript.text}, {"usage", usageOf(transcript)}}).text()};
}

// A stream's status goes out before its turn comes. Memory is set aside only for the samples of the recording whose
// turn it is, so this decodes just a second.
void checkStart(const Order& order) {
  try {
    decodeAudio(order.file, "file", Transcriber::kSampleRate, {.maxSeconds = 1});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kCapacity) throw;
  }
}

HttpResponse transcribe(Listener& listener, const Order& order, Outlet& outlet) {
  const auto send = [&](std::string_view type, std::string_view key, std::string_view text) {
    if (order.streams) outlet.send(asEvent(object({{"type", type}, {key, text}}).text()));
  };
  size_t sent = 0;
  const auto sendNews = [&](const Transcript& soFar) {
    if (soFar.text.size() > sent) send("transcript.text.delta", "delta", std::string_view(soFar.text).substr(sent));
    sent = soFar.text.size();
    return !outlet.cancelled();
  };
  const Audio audio = decodeAudio(order.file, "file", Transcriber::kSampleRate, listener.limits);
  const Transcript transcript = listener.reader.transcribe(audio.samples, order.options, sendNews);
  const double reached = transcript.segments.empty() ? 0 : transcript.segments.back().end;
  listener.seconds += outlet.cancelled() ? reached : transcript.seconds;
  sendNews(transcript);
  send("transcript.text.done", "text", transcript.text);
  return responseOf(transcript, order);
}

Outcome listen(const Service& service, const HttpRequest& http, const Wake& wake, SpeechTask task) {
  if (service.listener == nullptr) {
    fail(ErrorKind::kNotFound, "this server has no model that transcribes. Start it with --transcriber {}.",
         kDefaultTranscriber);
  }
  Listener& listener = *service.listener;
  Order order = readOrder(Form(http), listener.defaults);
  order.options.task = task;
  listener.reader.check(order.options);
  if (order.streams) checkStart(order);
  const std::string_view streamType = order.streams ? kEventStream : "";
  return listener.worker.start(
      [&listener, order = std::move(order)](Outlet& outlet) { return transcribe(listener, order, outlet); }, wake,
      streamType);
}

}  // namespace

Outcome createTranscription(const Service& service, const HttpRequest& http, const Wake& wake) {
  return listen(service, http, wake, SpeechTask::kTranscribe);
}

Outcome createTranslation(const Service& service, const HttpRequest& http, const Wake& wake) {
  return listen(service, http, wake, SpeechTask::kTranslate);
}

}  // namespace reprise::server
