#include "server/server.h"

#include <utility>

#include "api/generator.h"
#include "base/log.h"
#include "server/audio/audio_service.h"
#include "server/audio/narrator.h"
#include "server/metrics.h"
#include "server/page.h"

namespace reprise::server {
namespace {

Endpoint constant(std::string_view path, const char* json, bool needsKey) {
  const auto serve = [json](const HttpRequest&, const Wake&) { return HttpResponse{.body = json}; };
  return {.method = "GET", .path = path, .handle = serve, .needsKey = needsKey};
}

Endpoint endpointOf(const Service& service, const Route& route) {
  const auto serve = [&service, &route](const HttpRequest& request, const Wake& wake) {
    return dispatch(service, route, request, wake);
  };
  using Work = Endpoint::Work;
  // Routers poll what GET gives, which must not wait behind a costly grammar.
  const Work work = route.method == "GET" ? Work::kInstant : route.generates ? Work::kGenerating : Work::kSlow;
  return {route.method, route.path, serve, work, route.dialect};
}

AudioMetrics audioMetricsOf(const Service& service) {
  AudioMetrics audio;
  if (service.listener != nullptr) audio = {service.listener->worker.load(), service.listener->seconds};
  if (service.speaker != nullptr) {
    audio.requests += service.speaker->worker.load();
    audio.spokenSeconds = service.speaker->seconds;
  }
  if (service.narrator != nullptr) {
    audio.requests += service.narrator->load();
    audio.spokenSeconds += service.narrator->spokenSeconds();
  }
  return audio;
}

}  // namespace

Server::Server(Transport& transport, Service service)
    : transport_(transport), service_(std::move(service)), metrics_(std::make_unique<Metrics>(service_.modelName)) {
  service_.onResult = [this](const GenerationResult& result) { metrics_->countResult(result); };
  const auto serveMetrics = [this](const HttpRequest&, const Wake&) {
    const EngineMetrics engine = service_.writer != nullptr ? service_.writer->metrics() : EngineMetrics();
    return HttpResponse{.body = metrics_->render(engine, transport_.connections(), audioMetricsOf(service_)),
                        .contentType = "text/plain; version=0.0.4; charset=utf-8"};
  };
  Site site{.endpoints = pageEndpoints()};
  if (service_.writer != nullptr) site.maxRunning = service_.writer->plan().limits.maxSequences;
  site.endpoints.push_back(constant("/health", R"({"status":"ok"})", false));
  site.endpoints.push_back(constant("/version", R"({"version":")" REPRISE_VERSION R"("})", true));
  site.endpoints.push_back({"GET", "/metrics", serveMetrics});
  for (const Route& route : apiRoutes()) site.endpoints.push_back(endpointOf(service_, route));
  site.onResponse = [this](std::string_view path, int status) {
    metrics_->countResponse(path, status);
    logDebug("{} for {}", status, path.empty() ? "an unknown path" : path);
  };
  transport_.start(std::move(site));
}

Server::~Server() {
  transport_.drain();
  // A chat that was cut off while its audio was heard still borrows the service.
  if (service_.listener != nullptr) service_.listener->worker.awaitIdle();
}

}  // namespace reprise::server
