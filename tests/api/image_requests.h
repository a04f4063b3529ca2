#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "api/cold_answers.h"
#include "support/test_picture.h"

namespace reprise::testing {

using Part = Message::MessageContent;

inline std::string visionModel(const std::string& family) { return REPRISE_FIXTURES "/vision/" + family; }

// Prompts cross many pages and chunks inside each image.
inline RuntimeConfig seeing(const std::string& family) {
  RuntimeConfig config = smallPages(visionModel(family));
  config.context = 512;
  config.prefillChunk = 7;
  config.imageMaxTokens = 40;
  return config;
}

inline Part text(std::string words) { return {"text", std::move(words)}; }
inline Part frame(Image image) { return {.type = "image", .frame = std::make_shared<const Image>(std::move(image))}; }

// Each `variant` changes one more pixel.
inline Part picture(int variant = 0) {
  Image image = testPicture(60, 44);
  for (int i = 0; i < variant; ++i) image.rgb[3 * 61 * (i + 1)] ^= 0x80;
  return frame(std::move(image));
}

inline Request fromParts(std::vector<Part> parts, int length = 4) {
  Request request = greedy(length);
  request.messages = {{"user", std::move(parts)}};
  return request;
}

}  // namespace reprise::testing
