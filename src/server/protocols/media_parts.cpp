#include "server/protocols/media_parts.h"

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/audio_reader.h"
#include "api/generator.h"
#include "api/media_file.h"
#include "api/settings.h"
#include "base/error.h"
#include "server/audio/audio_service.h"
#include "server/protocols/failure.h"

namespace reprise::server {
namespace {

constexpr int8_t kInvalid = -1;
constexpr int8_t kIgnored = -2;

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// Both alphabets. Padding is optional, and lines may be wrapped.
constexpr std::array<int8_t, 256> kDigits = [] {
  std::array<int8_t, 256> digits{};
  digits.fill(kInvalid);
  for (int8_t value = 0; value < 64; ++value) digits[kAlphabet[value]] = value;
  digits['-'] = digits['+'];
  digits['_'] = digits['/'];
  for (const char c : std::string_view("=\r\n\t ")) digits[c] = kIgnored;
  return digits;
}();

std::string decodeBase64(std::string_view text, const JsonField& field) {
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  int count = 0;
  for (const char c : text) {
    const int digit = kDigits[static_cast<uint8_t>(c)];
    if (digit == kIgnored) continue;
    if (digit == kInvalid) fail(ErrorKind::kInvalidInput, "{} is not base64. Encode the file's bytes.", field.path());
    bits = bits << 6 | digit;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  if (bytes.empty()) fail(ErrorKind::kInvalidInput, "{} holds no data. Send the file's bytes.", field.path());
  return bytes;
}

[[noreturn]] void refuseReference(const JsonField& field) {
  fail(ErrorKind::kUnsupported,
       "{} does not hold the file itself, and the server fetches no URL and reads no path. Send the bytes in base64, "
       "or as a URL such as data:image/png;base64,iVBOR...",
       field.path());
}

// The media type that a client states is ignored, since a file is known by its bytes.
std::string readData(const JsonField& field, bool mustBeUrl) {
  constexpr std::string_view kMark = ";base64,";
  const auto text = field.as<std::string>();
  if (!text.starts_with("data:")) {
    if (mustBeUrl || text.find("://") != std::string::npos) refuseReference(field);
    return decodeBase64(text, field);
  }
  const size_t mark = text.find(kMark);
  if (mark == std::string::npos) fail(ErrorKind::kInvalidInput, "{} lacks \"{}\". Send base64.", field.path(), kMark);
  return decodeBase64(std::string_view(text).substr(mark + kMark.size()), field);
}

std::string readUrl(const JsonField& field) { return readData(field.isObject() ? field["url"] : field, true); }

std::string readFileOf(const JsonField& part, std::string_view type) {
  if (type == "input_audio") return readData(part[type]["data"], false);
  if (type == "audio_url") return readUrl(part[type]);
  if (type == "image") {
    if (!part["source"]["type"].is("base64")) refuseReference(part["source"]);
    return readData(part["source"]["data"], false);
  }
  if (part["file_id"].given()) refuseReference(part["file_id"]);
  return readUrl(part["image_url"]);
}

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

std::string encodeBase64(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size() / 3 * 4 + 4);
  uint32_t bits = 0;
  int count = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<uint8_t>(byte);
    for (count += 8; count >= 6; count -= 6) text += kAlphabet[bits >> (count - 6) & 63];
  }
  if (count > 0) text += kAlphabet[bits << (6 - count) & 63];
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::optional<Message::MessageContent> readMediaPart(const Service& service, const JsonField& part) {
  const auto type = part["type"].as<std::string>();
  const bool isImage = type == "image_url" || type == "input_image" || type == "image";
  if (!isImage && type != "input_audio" && type != "audio_url") return std::nullopt;
  const OpenedEncoders& encoders = service.generator().model().encoders;
  if (isImage && !encoders.vision) {
    fail(ErrorKind::kUnsupported,
         "{} is a part of type \"{}\", but this model takes only text{}. Remove it, or serve a vision model.",
         part.path(), type, encoders.takesAudio() ? " and audio" : "");
  }
  if (!isImage && !encoders.takesAudio()) {
    fail(ErrorKind::kUnsupported,
         "{} is a part of type \"{}\", but this model takes only text{}. Start the server with --transcriber {}.",
         part.path(), type, encoders.vision ? " and images" : "", kDefaultTranscriber);
  }
  return {{.type = isImage ? "image" : "audio", .bytes = readFileOf(part, type)}};
}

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
