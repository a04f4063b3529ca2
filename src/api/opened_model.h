#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "api/draft.h"
#include "api/encoders.h"
#include "api/model_digest.h"
#include "device/device.h"
#include "engine/memory_plan.h"
#include "formats/hub.h"
#include "models/adapter.h"
#include "models/model.h"
#include "program/backend.h"
#include "reprise/config.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace reprise {

// Loading, in the steps that the commands need apart:
//   OpenedModel model = openModel(config, onDownload);
//   const auto backend = makeBackend(config);
//   const MemoryPlan plan = planMemory(model, *backend, config);
// and then `Generator generator(std::move(model), *backend, config, plan, onLoad)`, or `bindModel` for a bare
// Executable.

// A model whose files are checked and mapped. No matrix has been read.
struct OpenedModel : Model {
  std::filesystem::path path;
  Precision precision;
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chatTemplate;
  std::vector<int32_t> endTokens;  // those of the config files and of the tokenizer
  ModelContent content;
  std::map<std::string, AddedAdapter> adapters;
  OpenedDraft draft;
  OpenedEncoders encoders;

  // An empty name gives kNoAdapter and an empty digest. An unknown one throws.
  AddedAdapter adapter(const std::string& name) const;
  // In alphabetical order.
  std::vector<std::string> adapterNames() const;
};

// Throws for settings of the window or the cache that are wrong for any model.
void checkConfig(const RuntimeConfig& config);

// Downloads `config.model` if need be, and imposes `config.window`.
OpenedModel openModel(const RuntimeConfig& config, const DownloadCallback& progress = {});

// Plans for this process as it stands. The plan may not fit: see MemoryPlan::fits.
MemoryPlan planMemory(const OpenedModel& model, const Backend& backend, const RuntimeConfig& config,
                      Outputs outputs = Outputs::kLastToken);

// Loads the weights for `plan.limits`, or refuses a plan that does not fit.
std::unique_ptr<Executable> bindModel(const OpenedModel& model, const Backend& backend, const MemoryPlan& plan,
                                      const LoadProgress& progress = {});

}  // namespace reprise
