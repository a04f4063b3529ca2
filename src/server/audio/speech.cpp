#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "media/resample.h"
#include "media/wav.h"
#include "reprise/pipeline.h"
#include "server/audio/audio_service.h"
#include "server/audio/formats.h"
#include "server/protocols/inquiry.h"
#include "server/protocols/json_text.h"
#include "server/protocols/routes.h"

namespace reprise::server {
namespace {

constexpr int64_t kMaxCharacters = 4096;  // as at OpenAI

struct SpeechOrder {
  std::string text;
  std::string params;
  AudioFormat format;
};

std::string readInput(const JsonField& field) {
  std::string text = field.as<std::string>();
  if (trimmed(text).empty()) field.refuse("some text");
  const int64_t characters = countCharacters(text);
  if (characters > kMaxCharacters) {
    fail(ErrorKind::kInvalidInput, "input has {} characters, but may have {}. Split it.", withCommas(characters),
         withCommas(kMaxCharacters));
  }
  return text;
}

SpeechOrder readOrder(const Body& body) {
  const std::optional<float> speed = body["speed"].get<float>();
  if (speed && !(*speed >= 0.25f && *speed <= 4)) body["speed"].refuse("from 0.25 to 4");
  if (const JsonField kind = body["stream_format"]; kind.given() && !kind.is("audio")) kind.refuse("\"audio\"");
  return {readInput(body["input"]), object({{"speed", speed ? JsonText(*speed) : JsonText()}}).text(),
          readAudioFormat(body["response_format"], "mp3", "pcm")};
}

using TakeSamples = std::function<void(std::span<const float>)>;

// Reads a channel to its end, or until the client goes.
void readVoice(pipeline::StreamChannel& channel, const Outlet& outlet, const TakeSamples& take) {
  std::optional<Resampler> resampler;
  std::array<float, 4096> converted;
  for (bool last = false; !last && !outlet.cancelled();) {
    const pipeline::Chunk chunk = channel.read(std::chrono::milliseconds(10));
    last = chunk.last();
    for (std::span<const float> samples = chunk.samples(); !samples.empty();) {
      if (!resampler) resampler.emplace(chunk.layout.rate, kSpokenRate);
      const Resampler::Progress progress = resampler->process(samples, converted);
      take(std::span(converted).first(progress.written));
      samples = samples.subspan(progress.read);
    }
  }
  while (const size_t count = resampler ? resampler->drain(converted) : 0) take(std::span(converted).first(count));
}

void synthesize(Speaker& speaker, const SpeechOrder& order, const Outlet& outlet, const TakeSamples& take) {
  pipeline::Pipeline& voice = speaker.pipeline;
  pipeline::StreamChannel channel;
  pipeline::Request request{.audioSink = &channel};
  request.payload.bind("request:text", pipeline::textValue(order.text));
  request.payload.bind("request:params", pipeline::jsonValue(order.params));
  const pipeline::RequestId id = voice.submit(std::move(request));
  // The pipeline borrows from this frame until the request is taken.
  try {
    readVoice(channel, outlet, [&](std::span<const float> samples) {
      speaker.seconds += static_cast<double>(samples.size()) / kSpokenRate;
      take(samples);
    });
  } catch (...) {
    voice.cancel(id);
    voice.take(id);
    throw;
  }
  if (outlet.cancelled()) voice.cancel(id);
  if (const pipeline::Result result = voice.take(id); result.error) throw Error(*result.error);
}

HttpResponse speak(Speaker& speaker, const SpeechOrder& order, Outlet& outlet) {
  HttpResponse response{.contentType = std::string(order.format.contentType)};
  if (order.format.codec) {
    Audio whole{kSpokenRate};
    synthesize(speaker, order, outlet, [&](std::span<const float> samples) {
      whole.samples.insert(whole.samples.end(), samples.begin(), samples.end());
    });
    if (!outlet.cancelled()) response.body = encodeAudio(std::move(whole), order.format);
    return response;
  }
  const bool isWav = order.format.name == "wav";
  std::string bytes = isWav ? wavHeader(kSpokenRate) : "";
  synthesize(speaker, order, outlet, [&](std::span<const float> samples) {
    appendPcm16(samples, bytes);
    outlet.send(std::exchange(bytes, {}));
  });
  // This is sent only where nothing was streamed.
  if (isWav) response.body = wavHeader(kSpokenRate, 0);
  return response;
}

}  // namespace

Outcome createSpeech(const Service& service, const HttpRequest& http, const Wake& wake) {
  if (service.speaker == nullptr) {
    fail(ErrorKind::kNotFound, "this server has no voice. Start it with --pipeline, on a file that has a piper stage.");
  }
  Speaker& speaker = *service.speaker;
  const SpeechOrder order = readOrder(Body(service, http));
  return speaker.worker.start([&speaker, order](Outlet& outlet) { return speak(speaker, order, outlet); }, wake,
                              order.format.contentType);
}

}  // namespace reprise::server
