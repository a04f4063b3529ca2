#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "media/decode.h"
#include "reprise/request.h"
#include "reprise/response.h"
#include "server/exchange.h"

namespace reprise {
class Generator;
}

namespace reprise::server {

class Narrator;
struct Listener;
struct Speaker;

// What the routes serve. Each of the first four is null where the server lacks it.
struct Service {
  Generator* writer = nullptr;
  Listener* listener = nullptr;
  Speaker* speaker = nullptr;
  Narrator* narrator = nullptr;

  std::string modelName;
  GenerationSettings defaults;  // from the command line
  std::string systemPrompt;     // for a chat that has none
  int maxJsonDepth = 64;
  // Also bounds what a request may multiply, such as logprobs, since memory is set aside by it.
  uint64_t maxBodyBytes = uint64_t{16} << 20;
  int maxAudioSeconds = MediaLimits().maxSeconds;
  // For the metrics: told of each answer that reaches its end, on the thread that calls `advance`.
  std::function<void(const GenerationResult&)> onResult;

  // The writer, or an error for the client.
  Generator& generator() const;
};

// Whose shape an error takes.
enum class Dialect { kOpenAi, kAnthropic };

struct Route {
  std::string_view method;
  std::string_view path;  // with a closing slash, all that starts with it
  Dialect dialect = Dialect::kOpenAi;
  bool generates = false;  // it counts against the queue's limit
  Outcome (*handle)(const Service&, const HttpRequest&, const Wake&) = nullptr;
};

// The routes of the protocols. `health`, `version`, `metrics` and the page are the server's own.
std::span<const Route> apiRoutes();

// Runs a route, and turns what it throws into an error response. It may take a while, to tokenize or to compile a
// grammar, so keep it off the thread that serves the sockets. Any number of threads may call it.
Outcome dispatch(const Service& service, const Route& route, const HttpRequest& request, const Wake& wake);

HttpResponse errorResponse(Dialect dialect, int status, std::string_view message);

}  // namespace reprise::server
