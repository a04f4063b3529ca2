#include "server/protocols/chat_audio.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "server/protocols/base64.h"
#include "server/protocols/generation.h"

namespace reprise::server {
namespace {

constexpr std::string_view kBareSamples = "pcm16";
constexpr int kKeptSeconds = 3600;

// Clients must name a voice, and most know only OpenAI's. Those stand for the model's usual one.
constexpr auto kOpenAiVoices = std::to_array<std::string_view>(
    {"alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer", "verse"});

bool asksForAudio(const Body& body) {
  const JsonField modalities = body["modalities"];
  if (!modalities.given()) return body["audio"].given();
  bool asks = false;
  for (const JsonField& kind : modalities.items()) {
    if (!kind.is("text") && !kind.is("audio")) kind.refuse("text or audio");
    asks = asks || kind.is("audio");
  }
  return asks;
}

std::string readVoiceName(const Narrator& narrator, const JsonField& field) {
  std::string voice = lowerCase(field.get<std::string>().value_or(""));
  if (std::ranges::count(narrator.speakers(), voice) > 0) return voice;
  if (voice.empty() || std::ranges::count(kOpenAiVoices, voice) > 0) return "";
  field.refuse(fmt::format("one of {}", fmt::join(narrator.speakers(), ", ")));
}

}  // namespace

std::optional<AudioOrder> readAudioOrder(const Service& service, const Body& body, const Inquiry& inquiry) {
  if (!asksForAudio(body)) return std::nullopt;
  const JsonField audio = body["audio"];
  if (service.narrator == nullptr) {
    refuseUnsupported(audio, "Send the answer's text to /v1/audio/speech, or serve a model that speaks.");
  }
  const AudioFormat format = readAudioFormat(audio["format"], inquiry.streams ? kBareSamples : "wav", kBareSamples);
  if (inquiry.streams && format.name != kBareSamples) audio["format"].refuse("pcm16 in a stream");
  const std::optional<uint64_t> seed =
      inquiry.request.samplingSeed ? inquiry.request.samplingSeed : service.defaults.samplingSeed;
  const std::optional<float> temperature = audio["temperature"].get<float>();
  if (temperature && !(*temperature >= 0 && *temperature <= 2)) audio["temperature"].refuse("from 0 to 2");
  const JsonText params = object({{"speaker", unlessEmpty(readVoiceName(*service.narrator, audio["voice"]))},
                                  {"sampling_seed", seed},
                                  {"talker_temperature", temperature},
                                  {"talker_max_frames", audio["max_frames"].within(1, INT32_MAX)}});
  return AudioOrder{format, params.text()};
}

std::string transcriptOf(const Service& service, const JsonField& audio) {
  if (auto given = audio["transcript"].get<std::string>()) return std::move(*given);
  const BlockHash key = rootHash(audio["id"].as<std::string>(), "");
  if (auto known = service.narrator != nullptr ? service.narrator->transcripts().find(key) : std::nullopt) {
    return std::move(*known);
  }
  fail(ErrorKind::kInvalidInput, "{} names no answer that this server remembers. Send its transcript too.",
       audio["id"].path());
}

AnswerAudio::AnswerAudio(Narrator& narrator, const AudioOrder& order, const Reply& reply, bool streams,
                         const Wake& wake)
    : narrator_(narrator),
      format_(order.format),
      streams_(streams),
      wake_(wake),
      id_(newId("audio_")),
      speech_(narrator, reply, order.params, wake) {}

// Clients join the strings of a stream's pieces.
JsonText AnswerAudio::idOnce() { return std::exchange(namedId_, true) ? JsonText() : id_; }

JsonText AnswerAudio::transcript(std::string_view text) {
  return text.empty() ? JsonText() : object({{"id", idOnce()}, {"transcript", text}});
}

JsonText AnswerAudio::pull() {
  status_ = speech_.pull(sound_.samples);
  const bool spoken = status_ != Narrator::Speech::Status::kUnderWay;
  if (!streams_) {
    if (spoken && !over_) encodeWhole();
    return {};
  }
  over_ = spoken;
  if (sound_.samples.empty()) return {};
  return object({{"id", idOnce()}, {"data", encodeBase64(encodeAudio(std::exchange(sound_, {kSpokenRate}), format_))}});
}

// That can take seconds, which the thread that serves the sockets does not have.
void AnswerAudio::encodeWhole() {
  if (!encoding_) {
    auto work = [sound = std::exchange(sound_, {}), format = format_](Outlet& /*outlet*/) mutable {
      return HttpResponse{.body = encodeBase64(encodeAudio(std::move(sound), format))};
    };
    encoding_ = narrator_.worker().start(std::move(work), wake_);
  }
  std::string unused;
  over_ = encoding_->advance(unused);
  if (!over_) return;
  HttpResponse response = encoding_->response();
  if (response.status != 200) fail(ErrorKind::kInternal, "the audio could not be encoded: {}", response.body);
  data_ = std::move(response.body);
}

JsonText AnswerAudio::close(const std::string& transcript) {
  narrator_.transcripts().add(rootHash(id_, ""), transcript);
  JsonText audio = object({{"id", idOnce()}, {"expires_at", unixSeconds() + kKeptSeconds}});
  return streams_ ? audio : std::move(audio).with({{"data", data_}, {"transcript", transcript}});
}

}  // namespace reprise::server
