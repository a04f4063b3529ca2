#include "engine/attachments.h"

#include <algorithm>

#include "base/error.h"

namespace reprise {

Attachments::Attachments(std::span<const int32_t> tokens, Placeholders placeholders, AttachmentList attachments) {
  const auto refuse = [](bool clip) {
    fail(ErrorKind::kInvalidInput, "the prompt's {} tokens do not match its {}. Leave them out of its text.",
         clip ? "audio" : "image", clip ? "clips" : "images");
  };
  const auto nextFrom = [&](int position) {
    const auto stands = [&](int32_t token) { return token == placeholders.image || token == placeholders.clip; };
    return static_cast<int>(std::find_if(tokens.begin() + position, tokens.end(), stands) - tokens.begin());
  };
  int position = 0;
  int shift = 0;
  for (const auto& attachment : attachments) {
    const ImageLayout& layout = attachment->layout;
    const int32_t placeholder = attachment->isClip() ? placeholders.clip : placeholders.image;
    const int rotaryStart = nextFrom(position) + shift;
    if (layout.columns > 0) shift += layout.extent() - layout.tokens;
    for (int piece = 0; piece < layout.steps; ++piece) {
      const int count = std::min(attachment->pieceTokens, layout.tokens - piece * attachment->pieceTokens);
      const int first = nextFrom(position);
      position = first + count;
      if (position > std::ssize(tokens) || std::ranges::count(tokens.subspan(first, count), placeholder) < count) {
        refuse(attachment->isClip());
      }
      runs_.push_back({attachment, piece, first, count, rotaryStart, shift});
    }
  }
  if (const int stray = nextFrom(position); stray < std::ssize(tokens)) refuse(tokens[stray] == placeholders.clip);
}

std::span<const AttachmentRun> Attachments::runsFrom(int position) const {
  return {std::ranges::upper_bound(runs_, position, {}, &AttachmentRun::end), runs_.end()};
}

Attachments Attachments::startingBefore(int length) const {
  Attachments earlier;
  earlier.runs_.assign(runs_.begin(), std::ranges::lower_bound(runs_, length, {}, &AttachmentRun::first));
  return earlier;
}

Attachments Attachments::placesAlone() const {
  Attachments places = *this;
  for (AttachmentRun& run : places.runs_) {
    const ImageLayout& layout = run.attachment->layout;
    run.attachment = std::make_shared<const Attachment>(
        Attachment{.layout = {.tokens = layout.tokens, .steps = layout.steps, .columns = layout.columns}});
  }
  return places;
}

int Attachments::tokenCount() const {
  int count = 0;
  for (const AttachmentRun& run : runs_) count += run.count;
  return count;
}

int Attachments::shiftAt(int position) const {
  const size_t passed = runs_.size() - runsFrom(position).size();
  return passed == 0 ? 0 : runs_[passed - 1].shiftAfter;
}

RotaryPosition Attachments::rotaryPosition(int position) const {
  const std::span<const AttachmentRun> later = runsFrom(position);
  if (later.empty() || position < later[0].first || later[0].attachment->layout.columns == 0) {
    const int shifted = position + shiftAt(position);
    return {shifted, shifted, shifted};
  }
  const AttachmentRun& run = later[0];
  RotaryPosition rotary = run.attachment->layout.offsetOf(run.piece * run.count + position - run.first);
  for (int32_t& axis : rotary) axis += run.rotaryStart;
  return rotary;
}

}  // namespace reprise
