#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;        // 0 for any that is free
  std::string modelName;  // what clients call the model; empty for the name that it was loaded by

  std::string pipeline;  // a file whose stages are served, in place of one model

  std::vector<std::string> apiKeys;
  std::vector<std::string> allowedHosts;
  std::vector<std::string> corsOrigins;

  uint64_t maxBodyBytes = 0;  // 0 to derive it from the memory
  int maxAudioSeconds = 0;    // of a transcription; likewise
  int maxJsonDepth = 64;
  int maxQueue = 256;  // requests that wait, beyond those that run
  int maxConnections = 2048;
  int idleSeconds = 300;  // between requests
  int slowSeconds = 30;   // for a request to arrive, and for a client to read on
  int drainSeconds = 60;  // for the answers under way, once the server is told to stop
};

// Throws for an option that is out of range or malformed.
void checkOptions(const ServerOptions& options);

// The largest body where none is given. `memoryBytes` limits the process, unless it is 0.
uint64_t defaultBodyBytes(uint64_t memoryBytes);

// What the bodies of all requests under way may add up to.
uint64_t bodyBudget(const ServerOptions& options);

// The most memory that connections and requests take within these limits.
uint64_t reservedBytes(const ServerOptions& options);

}  // namespace reprise::server
