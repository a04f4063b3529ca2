#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "api/generator.h"
#include "api/opened_model.h"
#include "reprise/pipeline.h"

namespace reprise::cli {

// The steps of loading, with progress bars and with Ctrl-C heeded.

// The bar lasts as long as the watcher.
pipeline::DownloadWatcher downloadBar();

// Calls `load`, and then writes the load line.
void withLoadLine(std::string_view name, std::string_view summary,
                  const std::function<void(const LoadProgress&)>& load);

enum class Fetch { kIfMissing, kLatest };
std::filesystem::path locateModel(const std::string& name, Fetch fetch = Fetch::kIfMissing);

OpenedModel openWithProgress(RuntimeConfig config);

// Plans for no more than `requests` at once.
std::unique_ptr<Generator> loadGenerator(OpenedModel model, RuntimeConfig config, int requests);

std::unique_ptr<Executable> loadExecutable(const OpenedModel& model, const Backend& backend,
                                           const RuntimeConfig& config, const MemoryPlan& plan);

// "q8 (stored as BF16)", "stored (Q4_K, Q6_K)"
std::string describeWeights(const OpenedModel& model);
std::string_view nameOf(Precision precision);
std::string_view nameOf(KvType type);

// "135M", "7.6B"
std::string formatParameters(int64_t count);

}  // namespace reprise::cli
