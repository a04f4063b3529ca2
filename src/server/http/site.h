#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/guard.h"
#include "server/service.h"

namespace reprise::server {

struct Endpoint {
  enum class Work {
    kInstant,     // handled on the thread that serves the sockets
    kSlow,        // on another
    kGenerating,  // likewise, and it takes a place in the queue
  };

  std::string_view method;
  std::string_view path;  // with a closing slash, all that starts with it, but "/" is only itself
  std::function<Outcome(const HttpRequest&, const Wake&)> handle;
  Work work = Work::kInstant;
  Dialect dialect = Dialect::kOpenAi;
  bool needsKey = true;
};

// What a transport serves.
struct Site {
  std::vector<Endpoint> endpoints;
  int maxRunning = 1;  // generating requests that do not count as waiting
  // Told of each response as it starts, with its endpoint's path, or an empty one where it has none.
  std::function<void(std::string_view path, int status)> onResponse = [](std::string_view, int) {};
};

// Where a request goes: to the endpoint, unless it has its response already.
struct Routing {
  const Endpoint* endpoint = nullptr;
  std::optional<HttpResponse> response;
  std::string tenant;
};

// It needs only the request's head.
Routing route(const Site& site, const Guard& guard, const HttpRequest& request);

// In the dialect that the request speaks, as far as it has been read.
HttpResponse refusalResponse(const Site& site, const HttpRequest& request, const Refusal& refusal);

}  // namespace reprise::server
