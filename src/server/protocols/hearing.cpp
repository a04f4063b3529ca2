#include "server/protocols/hearing.h"

#include <fmt/core.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/audio_reader.h"
#include "api/media_file.h"
#include "api/prompt_media.h"
#include "api/settings.h"
#include "server/audio/audio_service.h"
#include "server/protocols/failure.h"

namespace reprise::server {
namespace {

// Nothing where the client has left.
std::optional<std::string> transcribe(Listener& listener, std::string_view file, std::string_view name,
                                      const Outlet& outlet) {
  const Audio audio = decodeAudio(file, name, Transcriber::kSampleRate, listener.limits);
  Transcript transcript = listener.reader.transcribe(audio.samples, listener.defaults,
                                                     [&](const Transcript& /*soFar*/) { return !outlet.cancelled(); });
  if (outlet.cancelled()) return std::nullopt;
  listener.seconds += transcript.seconds;
  return std::move(transcript.text);
}

// Turns every audio part into text, or else none and gives false. Without an outlet it only recalls.
bool hearParts(const Service& service, Generator::Request& request, const Outlet* outlet) {
  Listener& listener = *service.listener;
  const std::optional<BlockHash> scope = mediaScopeOf(withFallback(request, service.defaults));
  int number = 0;
  std::vector<std::pair<Message::MessageContent*, std::string>> heard;
  for (Message& message : request.messages) {
    for (Message::MessageContent& part : message.contents) {
      if (part.type != "audio") continue;
      ++number;
      const BlockHash key =
          derivedHash(digestOfMedia(std::as_bytes(std::span(part.bytes))), scope.value_or(BlockHash()));
      std::optional<std::string> text = scope ? listener.transcripts.find(key) : std::nullopt;
      if (!text && outlet != nullptr) {
        text = transcribe(listener, part.bytes, fmt::format("audio {}", number), *outlet);
        if (text && scope) listener.transcripts.add(key, *text);
      }
      if (!text) return false;
      heard.emplace_back(&part, std::move(*text));
    }
  }
  for (auto& [part, text] : heard) *part = {"text", std::move(text)};
  return true;
}

}  // namespace

Outcome afterHearing(const Service& service, Dialect dialect, Inquiry inquiry, const Wake& wake,
                     std::function<Outcome(const Inquiry&)> answer) {
  const size_t clips = countParts(inquiry.request.messages, "audio");
  checkClipCount(clips);
  if (clips == 0 || service.generator().model().encoders.hearing) return answer(inquiry);
  if (hearParts(service, inquiry.request, nullptr)) return answer(inquiry);
  auto work = [&service, dialect, inquiry = std::move(inquiry), answer = std::move(answer)](Outlet& outlet) mutable {
    return orFailure(dialect,
                     [&] { return hearParts(service, inquiry.request, &outlet) ? answer(inquiry) : Outcome(); });
  };
  return service.listener->worker.start(std::move(work), wake);
}

}  // namespace reprise::server
