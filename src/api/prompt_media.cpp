#include "api/prompt_media.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "api/audio_reader.h"
#include "api/clip_reader.h"
#include "api/image_reader.h"
#include "api/media_file.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "media/decode.h"
#include "models/omni/audio_encoder.h"
#include "text/delimiter.h"

namespace reprise {
namespace {

using Part = Message::MessageContent;

// A file of a few bytes can hold a huge image, and nothing cancels its decoding.
constexpr int64_t kMaxPromptPixels = 1'000'000'000;

void checkPixels(int64_t pixels, std::string_view label) {
  if (pixels <= kMaxPromptPixels) return;
  fail(ErrorKind::kCapacity, "with {}, the prompt's images have over {} pixels. Send fewer, or scale them down.", label,
       withCommas(kMaxPromptPixels));
}

void checkClaimedPixels(std::span<const Message> messages) {
  // Fewer cannot pass the limit, and so are not read twice.
  if (countParts(messages, "image") <= static_cast<size_t>(kMaxPromptPixels / MediaLimits().maxPixels)) return;
  int64_t pixels = 0;
  int images = 0;
  for (const Message& message : messages) {
    for (const Part& part : message.contents) {
      if (part.type != "image") continue;
      const std::string label = fmt::format("image {}", ++images);
      pixels += ImageReader::claimedPixels(part, label);
      checkPixels(pixels, label);
    }
  }
}

// Refuses what it can before any file is read.
void checkParts(const OpenedEncoders& encoders, std::span<const Message> messages) {
  const size_t images = countParts(messages, "image");
  if (images > 0 && !encoders.vision) throw Error(*encoders.whyNoVision);
  if (images > kMaxPromptImages) {
    fail(ErrorKind::kCapacity, "the prompt has {} images, but may have {}. Send fewer.", images, kMaxPromptImages);
  }
  if (countParts(messages, "audio") > 0 && !encoders.takesAudio()) {
    fail(ErrorKind::kUnsupported,
         "a message has a part of type \"audio\", but no model is loaded to transcribe it. Give --transcriber {}.",
         kDefaultTranscriber);
  }
  checkClipCount(countParts(messages, "audio"));
}

// Templates join parts with nothing between them, which would run a transcript into the words next to it.
void separateTranscripts(std::vector<Part>& parts) {
  for (size_t i = 1; i < parts.size(); ++i) {
    const Part& before = parts[i - 1];
    Part& after = parts[i];
    if ((before.type != "audio" && after.type != "audio") || before.content.empty() || after.content.empty()) continue;
    if (!isWhiteSpace(before.content.back()) && !isWhiteSpace(after.content.front())) after.content.insert(0, 1, '\n');
  }
}

class PartReader {
 public:
  PartReader(const OpenedModel& model, const GenerationSettings& settings, int context, int maxClipSeconds,
             PromptMedia& media)
      : model_(model),
        scope_(mediaScopeOf(settings)),
        context_(context),
        maxClipSeconds_(maxClipSeconds),
        media_(media) {}

  Part read(const Part& part) {
    if (part.type == "image") return readImage(part);
    return part.type == "audio" ? readAudio(part) : Part{part.type, part.content};
  }

 private:
  Part readImage(const Part& part) {
    MultimodalMetrics& metrics = media_.metrics;
    if (metrics.totalImageTokens >= context_) {
      fail(ErrorKind::kCapacity,
           "the images before the prompt's image {} take {} tokens, but the context holds {}. Send fewer, lower "
           "--image-max-tokens or raise --context.",
           metrics.totalImages + 1, withCommas(metrics.totalImageTokens), withCommas(context_));
    }
    const Stopwatch stopwatch;
    const std::string label = fmt::format("image {}", ++metrics.totalImages);
    media_.attachments.push_back(model_.encoders.images->read(part, label, scope_, pixels_));
    checkPixels(pixels_, label);
    metrics.totalImageTokens += media_.attachments.back()->layout.tokens;
    metrics.imageSeconds += stopwatch.seconds();
    return {part.type};
  }

  Part readAudio(const Part& part) {
    MultimodalMetrics& metrics = media_.metrics;
    if (metrics.totalAudioTokens >= context_) {
      fail(ErrorKind::kCapacity,
           "the {} before the prompt's audio {} take {} tokens, but the context holds {}. Send fewer or raise "
           "--context.",
           model_.encoders.hearing ? "clips" : "transcripts", metrics.totalAudios + 1,
           withCommas(metrics.totalAudioTokens), withCommas(context_));
    }
    const std::string label = fmt::format("audio {}", ++metrics.totalAudios);
    if (model_.encoders.hearing) {
      const Stopwatch stopwatch;
      media_.attachments.push_back(readClip(*model_.encoders.hearing, part, label, maxClipSeconds_));
      metrics.totalAudioTokens += media_.attachments.back()->layout.tokens;
      metrics.audioSeconds += stopwatch.seconds();
      return {part.type};
    }
    std::string text = model_.encoders.audio->read(part, label, scope_, metrics);
    const ByteRange whole{0, text.size()};
    metrics.totalAudioTokens += std::ssize(model_.tokenizer.encode(text, {&whole, 1}));
    return {part.type, std::move(text)};
  }

  const OpenedModel& model_;
  const std::optional<BlockHash> scope_;
  const int context_;
  const int maxClipSeconds_;
  PromptMedia& media_;
  int64_t pixels_ = 0;
};

}  // namespace

size_t countParts(std::span<const Message> messages, std::string_view type) {
  size_t count = 0;
  for (const Message& message : messages) count += std::ranges::count(message.contents, type, &Part::type);
  return count;
}

size_t countAttachments(const OpenedModel& model, std::span<const Message> messages) {
  return countParts(messages, "image") + (model.encoders.hearing ? countParts(messages, "audio") : 0);
}

PromptMedia readMedia(const OpenedModel& model, std::span<const Message> messages, const GenerationSettings& settings,
                      int context, int maxClipSeconds) {
  checkParts(model.encoders, messages);
  checkClaimedPixels(messages);
  PromptMedia media;
  // A clip that is far too long for the context is refused before all of it is decoded.
  constexpr int kMinute = 60;
  const int roomSeconds = (context / AudioEncoder::kTokensPerSecond / kMinute + 2) * kMinute;
  PartReader reader(model, settings, context, std::min(maxClipSeconds, roomSeconds), media);
  for (const Message& message : messages) {
    std::vector<Part> parts;
    parts.reserve(message.contents.size());
    for (const Part& part : message.contents) parts.push_back(reader.read(part));
    separateTranscripts(parts);
    media.messages.push_back(
        {message.role, std::move(parts), message.reasoning, message.toolCalls, message.toolCallId});
  }
  return media;
}

std::string_view placeholderOf(const OpenedModel& model, std::string_view type) {
  if (type == "image" && model.encoders.vision) return model.encoders.vision->facts().imageToken;
  return type == "audio" && model.encoders.hearing ? AudioEncoder::kToken : "";
}

std::vector<ByteRange> findPlaceholders(const OpenedModel& model, const RenderedChat& chat, std::string_view type) {
  const std::string_view token = placeholderOf(model, type);
  std::vector<ByteRange> places;
  if (token.empty()) return places;
  for (size_t at = chat.text.find(token); at != std::string::npos; at = chat.text.find(token, at + token.size())) {
    const auto typed = std::ranges::upper_bound(chat.plain, at, {}, &ByteRange::end);
    if (typed == chat.plain.end() || typed->begin >= at + token.size()) places.push_back({at, at + token.size()});
  }
  return places;
}

RenderedChat withAttachments(const OpenedModel& model, const RenderedChat& chat, AttachmentList attachments) {
  if (attachments.empty()) return chat;
  RenderedChat expanded;
  size_t done = 0;
  auto plain = chat.plain.begin();
  const auto copyUpTo = [&](size_t end) {
    const size_t start = expanded.text.size();
    for (; plain != chat.plain.end() && plain->end <= end; ++plain) {
      expanded.plain.push_back({start + (plain->begin - done), start + (plain->end - done)});
    }
    expanded.text.append(chat.text, done, end - done);
  };
  std::vector<ByteRange> places = findPlaceholders(model, chat, "image");
  for (const ByteRange place : findPlaceholders(model, chat, "audio")) places.push_back(place);
  std::ranges::sort(places, {}, &ByteRange::begin);
  for (size_t i = 0; i < std::min(places.size(), attachments.size()); ++i) {
    copyUpTo(places[i].begin);
    expanded.text += attachments[i]->layout.text;
    done = places[i].end;
  }
  copyUpTo(chat.text.size());
  return expanded;
}

}  // namespace reprise
