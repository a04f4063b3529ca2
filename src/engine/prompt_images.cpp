#include "engine/prompt_images.h"

#include <algorithm>

#include "base/error.h"

namespace reprise {

PromptImages::PromptImages(std::span<const int32_t> tokens, int32_t imageToken,
                           std::span<const std::shared_ptr<const PromptImage>> images) {
  const auto refuse = [] {
    fail(ErrorKind::kInvalidInput, "the prompt's image tokens do not match its images. Leave them out of its text.");
  };
  const auto nextFrom = [&](int position) {
    return static_cast<int>(std::find(tokens.begin() + position, tokens.end(), imageToken) - tokens.begin());
  };
  int position = 0;
  int shift = 0;
  for (const auto& image : images) {
    const ImageLayout& layout = image->layout;
    const int count = layout.tokens / layout.steps;
    const int rotaryStart = nextFrom(position) + shift;
    if (layout.columns > 0) shift += layout.extent() - layout.tokens;
    for (int piece = 0; piece < layout.steps; ++piece) {
      const int first = nextFrom(position);
      position = first + count;
      if (position > std::ssize(tokens) || std::ranges::count(tokens.subspan(first, count), imageToken) < count) {
        refuse();
      }
      runs_.push_back({image, piece, first, count, rotaryStart, shift});
    }
  }
  if (nextFrom(position) < std::ssize(tokens)) refuse();
}

std::span<const ImageRun> PromptImages::runsFrom(int position) const {
  return {std::ranges::upper_bound(runs_, position, {}, &ImageRun::end), runs_.end()};
}

PromptImages PromptImages::startingBefore(int length) const {
  PromptImages earlier;
  earlier.runs_.assign(runs_.begin(), std::ranges::lower_bound(runs_, length, {}, &ImageRun::first));
  return earlier;
}

int PromptImages::shiftAt(int position) const {
  const size_t passed = runs_.size() - runsFrom(position).size();
  return passed == 0 ? 0 : runs_[passed - 1].shiftAfter;
}

RotaryPosition PromptImages::rotaryPosition(int position) const {
  const std::span<const ImageRun> later = runsFrom(position);
  if (later.empty() || position < later[0].first || later[0].image->layout.columns == 0) {
    const int shifted = position + shiftAt(position);
    return {shifted, shifted, shifted};
  }
  const ImageRun& run = later[0];
  RotaryPosition rotary = run.image->layout.offsetOf(run.piece * run.count + position - run.first);
  for (int32_t& axis : rotary) axis += run.rotaryStart;
  return rotary;
}

}  // namespace reprise
