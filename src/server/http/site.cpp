#include "server/http/site.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/utf8.h"

namespace reprise::server {
namespace {

bool covers(const Endpoint& endpoint, std::string_view path) {
  const bool isPrefix = endpoint.path.size() > 1 && endpoint.path.ends_with('/');
  return isPrefix ? path.starts_with(endpoint.path) : path == endpoint.path;
}

// The one with the method, or else any with the path.
const Endpoint* findEndpoint(const Site& site, std::string_view method, std::string_view path) {
  const Endpoint* found = nullptr;
  for (const Endpoint& endpoint : site.endpoints) {
    if (covers(endpoint, path) && (found == nullptr || endpoint.method == method)) found = &endpoint;
  }
  return found;
}

Refusal notFound(const Site& site, const HttpRequest& request) {
  const std::string& path = request.path;
  std::string_view fix = "The APIs are under /v1, such as POST /v1/chat/completions.";
  if (findEndpoint(site, request.method, "/v1" + path) != nullptr) fix = "Add /v1 to the client's base URL.";
  if (path.starts_with("/v1/v1/")) fix = "Take /v1 off the client's base URL.";
  return {404, fmt::format("there is nothing at {}. {}", printable(path), fix)};
}

}  // namespace

Routing route(const Site& site, const Guard& guard, const HttpRequest& request) {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  const Endpoint* endpoint = findEndpoint(site, method, request.path);
  const auto refused = [&](const Refusal& refusal) {
    return Routing{endpoint, refusalResponse(site, request, refusal)};
  };
  if (const auto refusal = guard.checkSource(request)) return refused(*refusal);
  if (endpoint == nullptr) return refused(notFound(site, request));

  if (method != endpoint->method) {
    // A browser sends no key with OPTIONS, by which it asks what it may send.
    Routing routing = method == "OPTIONS" ? Routing{endpoint, HttpResponse{.status = 204}}
                                          : refused({405, fmt::format("{} takes {}, not {}.", endpoint->path,
                                                                      endpoint->method, printable(request.method))});
    routing.response->headers["Allow"] = endpoint->method == "GET" ? "GET, HEAD, OPTIONS" : "POST, OPTIONS";
    return routing;
  }
  if (!endpoint->needsKey) return {endpoint};
  if (auto tenant = guard.tenantOf(request)) return {.endpoint = endpoint, .tenant = std::move(*tenant)};
  return refused({401, "the API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."});
}

HttpResponse refusalResponse(const Site& site, const HttpRequest& request, const Refusal& refusal) {
  const Endpoint* endpoint = findEndpoint(site, request.method, request.path);
  const bool anthropic = request.headers.contains("anthropic-version") ||
                         (endpoint != nullptr && endpoint->dialect == Dialect::kAnthropic);
  HttpResponse response =
      errorResponse(anthropic ? Dialect::kAnthropic : Dialect::kOpenAi, refusal.status, refusal.message);
  if (refusal.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (refusal.status == 429 || refusal.status == 503) response.headers["Retry-After"] = "1";
  return response;
}

}  // namespace reprise::server
