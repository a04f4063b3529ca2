#include <fmt/core.h>

#include <sstream>

#include "base/system.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"
#include "server/server.h"

namespace reprise::cli {
namespace {

// On a CPU, more at once only make each of them slower.
constexpr int kDefaultBatch = 16;

server::ServerOptions completeOptions(const Options& options) {
  server::ServerOptions serve = options.serve;
  if (serve.modelName.empty()) serve.modelName = options.config.model;
  if (options.config.loraWeightsMap.contains(serve.modelName)) {
    throw UsageError(fmt::format("\"{}\" names both the model and an adapter. Change --lora or --served-model-name.",
                                 printable(serve.modelName)));
  }
  if (serve.maxBodyBytes == 0) serve.maxBodyBytes = server::defaultBodyBytes(options.config.memoryBytes);
  if (serve.apiKeys.empty()) {
    std::istringstream keys(environment("REPRISE_API_KEY"));
    for (std::string key; std::getline(keys, key, ',');) serve.apiKeys.push_back(key);
  }
  try {
    server::checkOptions(serve);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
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
  auto generator =
      loadGenerator(openWithProgress(config), config, config.maxBatch > 0 ? config.maxBatch : kDefaultBatch);

  const DeferInterrupts defer;
  {
    const server::Server server(
        transport, {*generator, serve.modelName, options.settings, serve.maxJsonDepth, serve.maxBodyBytes});
    printNote(fmt::format("Listening on {}", transport.url()));
    printStatus(fmt::format("Open it in a browser to chat, or give a client the base URL {}/v1", transport.url()));
    waitForSignal();
    printStatus("Finishing the answers under way. Press Ctrl-C again to stop at once.");
  }
  // This writes the rest of the cache to the disk, which a repeated signal must not cut short by accident.
  generator.reset();
  dismissTermination();
}

}  // namespace reprise::cli
