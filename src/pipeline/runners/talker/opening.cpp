#include "pipeline/runners/talker/opening.h"

#include <algorithm>

#include "base/error.h"

namespace reprise::pipeline {
namespace {

constexpr size_t kHeaderTokens = 3;  // the turn's mark, its role and a line break

void checkPrompt(const Talker& model, std::span<const PromptRow> prompt, int64_t hiddenRows) {
  constexpr int32_t kMaxPosition = 1 << 24;
  const auto fits = [&](const PromptRow& row) {
    return row.token >= 0 && row.token < model.tokenEmbeddings.rows() && std::ranges::min(row.position) >= 0 &&
           std::ranges::max(row.position) < kMaxPosition;
  };
  const auto hasHidden = [](const PromptRow& row) { return row.hasHidden != 0; };
  if (std::ranges::all_of(prompt, fits) && std::ranges::count_if(prompt, hasHidden) == hiddenRows) return;
  fail(ErrorKind::kInvalidInput,
       "its inputs \"prompt\" and \"hidden\" do not fit each other or the model. Take both from the model's thinker.");
}

}  // namespace

void writeOpening(const Talker& model, std::span<const PromptRow> prompt, int64_t hiddenRows, int32_t speaker,
                  std::vector<OpeningRow>& rows) {
  checkPrompt(model, prompt, hiddenRows);
  rows.clear();
  int32_t role = OpeningRow::kNone;
  size_t lastTurn = 0;
  int32_t hidden = 0;
  int32_t next = 0;   // the position after all rows so far
  int32_t shift = 0;  // closes the gaps that the other turns leave
  for (size_t index = 0; index < prompt.size(); ++index) {
    const PromptRow& row = prompt[index];
    if (row.token == model.tokens.turn && index + 1 < prompt.size()) {
      role = prompt[index + 1].token;
      lastTurn = index;
      shift = next - row.position.front();
    }
    const int32_t own = row.hasHidden != 0 ? hidden++ : OpeningRow::kNone;
    if (role != model.tokens.user) continue;
    RotaryPosition& position = rows.emplace_back(OpeningRow{row.token, own, OpeningRow::kNone, row.position}).position;
    for (int32_t& axis : position) axis += shift;
    next = std::max(next, std::ranges::max(position) + 1);
  }
  if (role != model.tokens.assistant || lastTurn + kHeaderTokens > prompt.size()) {
    fail(ErrorKind::kInvalidInput,
         "the prompt does not end by opening the assistant's turn, so its answer cannot be spoken. Keep the chat "
         "template and its generation prompt on.");
  }

  const auto add = [&](int32_t token, int32_t code) {
    rows.emplace_back(OpeningRow{.token = token, .code = code}).position.fill(next++);
  };
  for (const PromptRow& row : prompt.subspan(lastTurn, kHeaderTokens)) add(row.token, OpeningRow::kNone);
  for (const int32_t code : model.codes.noThought) add(model.tokens.noText, code);
  add(model.tokens.noText, speaker);
  add(model.tokens.textStart, model.codes.pad);
}

}  // namespace reprise::pipeline
