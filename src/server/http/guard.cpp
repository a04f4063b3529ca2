#include "server/http/guard.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "base/hash.h"
#include "base/utf8.h"

namespace reprise::server {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool consistsOf(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == kNowhere;
}

bool isLoopbackAddress(const std::string& host) {
  std::array<unsigned char, 4> address{};
  return host == "[::1]" || (inet_pton(AF_INET, host.c_str(), address.data()) == 1 && address[0] == 127);
}

// As a browser writes it.
std::string normalOrigin(std::string_view origin) {
  if (origin.ends_with('/')) origin.remove_suffix(1);
  return lowerCase(origin);
}

// Digests have one length, so comparing them tells nothing of a key's.
std::string digestOf(std::string_view key) { return Hasher().add("api key ").add(key).finishHex(); }

std::string_view bearerToken(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (lowerCase(authorization.substr(0, kScheme.size())) != kScheme) return {};
  return authorization.substr(std::min(authorization.find_first_not_of(' ', kScheme.size()), authorization.size()));
}

}  // namespace

std::string hostOf(std::string_view authority) {
  const bool bracketed = authority.starts_with('[');
  const size_t end = bracketed ? authority.find(']') + 1 : std::min(authority.find(':'), authority.size());
  const std::string_view port = authority.substr(end);
  if (end == 0 || !(port.empty() || (port.starts_with(':') && consistsOf(port.substr(1), "0123456789")))) return "";
  std::string host = lowerCase(authority.substr(0, end));
  if (bracketed) return consistsOf(host.substr(1, end - 2), "0123456789abcdef:.") ? host : "";
  if (host.ends_with('.')) host.pop_back();
  return consistsOf(host, "0123456789abcdefghijklmnopqrstuvwxyz.-_") ? host : "";
}

std::string hostOfOrigin(std::string_view origin) {
  const size_t scheme = origin.find("://");
  return scheme == kNowhere ? "" : hostOf(normalOrigin(origin.substr(scheme + 3)));
}

Guard::Guard(const ServerOptions& options, bool loopback)
    : checksNames_(loopback || !options.allowedHosts.empty()), hosts_{"localhost", "host.docker.internal"} {
  if (loopback) hosts_.insert(hostOf(options.host));
  for (const std::string& name : options.allowedHosts) hosts_.insert(hostOf(name));
  hosts_.erase("");
  for (const std::string& origin : options.corsOrigins) origins_.insert(normalOrigin(origin));
  for (const std::string& key : options.apiKeys) keyDigests_.push_back(digestOf(key));
}

bool Guard::knows(const std::string& host) const { return hosts_.contains(host) || isLoopbackAddress(host); }

bool Guard::sharesWith(std::string_view origin) const {
  return !origin.empty() && (origins_.contains("*") || origins_.contains(normalOrigin(origin)));
}

std::optional<Refusal> Guard::checkSource(const HttpRequest& request) const {
  if (!checksNames_) return {};
  if (const std::string_view host = headerOf(request, "host"); !host.empty() && !knows(hostOf(host))) {
    return Refusal{403, fmt::format("the server does not answer to the name \"{}\". If it is yours, add --allow-host.",
                                    printable(host))};
  }
  const std::string_view origin = headerOf(request, "origin");
  if (origin.empty() || knows(hostOfOrigin(origin)) || sharesWith(origin)) return {};
  return Refusal{
      403, fmt::format("pages from \"{}\" may not call the server. If they should, add --cors.", printable(origin))};
}

std::optional<std::string> Guard::tenantOf(const HttpRequest& request) const {
  if (keyDigests_.empty()) return "";
  std::optional<std::string> tenant;
  for (const std::string_view key : {headerOf(request, "x-api-key"), bearerToken(headerOf(request, "authorization"))}) {
    const std::string digest = digestOf(key);
    for (const std::string& known : keyDigests_) {
      if (CRYPTO_memcmp(digest.data(), known.data(), digest.size()) == 0) tenant = known;
    }
  }
  return tenant;
}

Headers Guard::corsHeaders(const HttpRequest& request) const {
  if (origins_.empty()) return {};
  Headers headers = {{"Vary", "Origin"}};
  const std::string_view origin = headerOf(request, "origin");
  if (!sharesWith(origin)) return headers;
  headers["Access-Control-Allow-Origin"] = origin;
  headers["Access-Control-Expose-Headers"] = "*";
  if (request.method != "OPTIONS") return headers;
  headers["Access-Control-Allow-Methods"] = "GET, POST";
  headers["Access-Control-Allow-Headers"] = headerOf(request, "access-control-request-headers");
  headers["Access-Control-Allow-Private-Network"] = "true";
  headers["Access-Control-Max-Age"] = "600";
  return headers;
}

}  // namespace reprise::server
