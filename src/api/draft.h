#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/model_digest.h"
#include "engine/memory_plan.h"
#include "formats/hub.h"
#include "models/model.h"
#include "program/backend.h"
#include "reprise/config.h"

namespace reprise {

class DiskStore;
class Drafter;
struct OpenedModel;

// The drafter that `RuntimeConfig::draft` names, with its files checked and mapped.
struct OpenedDraft : DraftSpec {
  std::string description;            // for people: "none", "n-gram", "Llama model", "EAGLE-3 head"
  std::vector<int32_t> targetTokens;  // see DraftHead
  std::optional<ModelContent> content;
  // The target without what a head adds to it. That changes none of its state, so it must not change the state's key.
  std::optional<Program> plainTarget;
};

struct ModelWithDraft {
  Model target;
  OpenedDraft draft;
};

// Whether `draft` is to be found like a model, or is one of the words that need no files.
bool namesDraftFiles(const std::string& draft);

// Returns `locate()`, which finds those files. Where it cannot, the error says that a word may have been meant.
std::filesystem::path locateDraft(const std::function<std::filesystem::path()>& locate);

// In place of buildModel, since a head changes its target's Program. Throws for a drafter that does not fit the target.
ModelWithDraft buildWithDraft(const Checkpoint& target, Precision precision, int imageDepth,
                              const RuntimeConfig& config, const DownloadCallback& progress = {});

// Loads the drafter's weights, if it has any. Null without a drafter. `disk` may be null, and must outlive the result.
std::unique_ptr<Drafter> loadDrafter(const OpenedModel& model, const Backend& backend, const RuntimeConfig& config,
                                     const MemoryPlan& plan, DiskStore* disk, const LoadProgress& progress = {});

}  // namespace reprise
