#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "api/opened_model.h"
#include "engine/prompt_images.h"
#include "reprise/metrics.h"
#include "reprise/request.h"

namespace reprise {

inline constexpr size_t kMaxPromptImages = 256;

using ImageList = std::span<const std::shared_ptr<const PromptImage>>;

// A chat whose files have been read.
struct PromptMedia {
  // An image part has nothing but its type, and the content of an audio part is its transcript.
  std::vector<Message> messages;
  std::vector<std::shared_ptr<const PromptImage>> images;  // in order
  MultimodalMetrics metrics;
};

size_t countParts(std::span<const Message> messages, std::string_view type);

// Stops, and throws, once the images so far fill `context` tokens.
PromptMedia readMedia(const OpenedModel& model, std::span<const Message> messages, const GenerationSettings& settings,
                      int context);

// The places of the image token in a chat's text, but for those that a user typed.
std::vector<ByteRange> findImageTokens(const OpenedModel& model, const RenderedChat& chat);

// Writes each image's layout in place of its token, as far as there are both.
RenderedChat withImages(const OpenedModel& model, const RenderedChat& chat, ImageList images);

}  // namespace reprise
