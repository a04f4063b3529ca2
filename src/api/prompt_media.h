#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "api/opened_model.h"
#include "engine/attachments.h"
#include "reprise/metrics.h"
#include "reprise/request.h"

namespace reprise {

inline constexpr size_t kMaxPromptImages = 256;

// A chat whose files have been read.
struct PromptMedia {
  // An image part has nothing but its type, and so has an audio part where the model hears. Otherwise its content is
  // its transcript.
  std::vector<Message> messages;
  std::vector<std::shared_ptr<const Attachment>> attachments;  // in order
  MultimodalMetrics metrics;
};

size_t countParts(std::span<const Message> messages, std::string_view type);

// The parts that become attachments.
size_t countAttachments(const OpenedModel& model, std::span<const Message> messages);

// Stops, and throws, once the images so far fill `context` tokens. `maxClipSeconds` is for a model that hears.
PromptMedia readMedia(const OpenedModel& model, std::span<const Message> messages, const GenerationSettings& settings,
                      int context, int maxClipSeconds);

// The token that stands for a part of this type, in a template's text. Empty where that is no attachment.
std::string_view placeholderOf(const OpenedModel& model, std::string_view type);

// The places of that token in a chat's text, but for those that a user typed.
std::vector<ByteRange> findPlaceholders(const OpenedModel& model, const RenderedChat& chat, std::string_view type);

// Writes each attachment's layout in place of its token, as far as there are both.
RenderedChat withAttachments(const OpenedModel& model, const RenderedChat& chat, AttachmentList attachments);

}  // namespace reprise
