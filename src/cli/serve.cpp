#include <fmt/core.h>

#include <sstream>

#include "base/system.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/served_models.h"
#include "engine/speech/transcriber.h"
#include "server/server.h"

namespace reprise::cli {
namespace {

server::ServerOptions completeOptions(const Options& options) {
  server::ServerOptions serve = options.serve;
  if (!serve.pipeline.empty() && options.config.model != kDefaultModel) {
    throw UsageError("--pipeline names its own models. Drop -m.");
  }
  if (serve.modelName.empty() && serve.pipeline.empty()) serve.modelName = options.config.model;
  if (options.config.loraWeightsMap.contains(serve.modelName)) {
    throw UsageError(fmt::format("\"{}\" names both the model and an adapter. Change --lora or --served-model-name.",
                                 printable(serve.modelName)));
  }
  if (serve.maxBodyBytes == 0) serve.maxBodyBytes = server::defaultBodyBytes(options.config.memoryBytes);
  if (serve.maxAudioSeconds == 0) {
    // A recording may take a sixteenth of the memory.
    const uint64_t memory = options.config.memoryBytes;
    serve.maxAudioSeconds = audioSecondsIn(memory > 0 ? memory / 16 : UINT64_MAX, Transcriber::kSampleRate);
  }
  if (serve.apiKeys.empty()) {
    std::istringstream keys(environment("REPRISE_API_KEY"));
    for (std::string key; std::getline(keys, key, ',');) serve.apiKeys.push_back(key);
  }
  asUsage([&] { server::checkOptions(serve); });
  return serve;
}

}  // namespace

void serveCommand(const Options& options) {
  const server::ServerOptions serve = completeOptions(options);
  server::Transport transport(serve);
  if (!transport.isLoopback() && serve.apiKeys.empty()) {
    printNote("note: anyone who can reach this machine can use the model. Add --api-key to prevent that.");
  }

  RuntimeConfig config = options.config;
  // Without a limit, the plan leaves the machine far more than this.
  if (config.memoryBytes > 0) config.reservedBytes += server::reservedBytes(serve);
  auto models = std::make_unique<ServedModels>(config, serve);

  const DeferInterrupts defer;
  {
    const server::Server server(transport, models->service(options.settings));
    printNote(fmt::format("Listening on {}", transport.url()));
    printStatus(fmt::format("Open it in a browser, or give a client the base URL {}/v1", transport.url()));
    waitForSignal();
    printStatus("Finishing the answers under way. Press Ctrl-C again to stop at once.");
  }
  // This writes the rest of the cache to the disk, which a repeated signal must not cut short by accident.
  models.reset();
  dismissTermination();
}

}  // namespace reprise::cli
