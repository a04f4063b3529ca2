#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "engine/speculation/drafter.h"

namespace reprise::testing {

class ScriptedDrafter : public Drafter {
 public:
  using Script = std::function<std::optional<Guess>(const Sequence&)>;

  explicit ScriptedDrafter(Script script) : script_(std::move(script)) {}

  std::unique_ptr<DraftState> makeState(const CacheRequest& /*request*/) const override {
    return std::make_unique<DraftState>();
  }
  void guess(std::span<Sequence* const> sequences, std::span<std::optional<Guess>> guesses) override {
    for (size_t i = 0; i < sequences.size(); ++i) guesses[i] = script_(*sequences[i]);
  }

 private:
  Script script_;
};

}  // namespace reprise::testing
