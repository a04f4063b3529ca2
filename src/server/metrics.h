#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <string>
#include <string_view>

#include "engine/engine_metrics.h"
#include "reprise/response.h"

namespace reprise::server {

struct AudioMetrics {
  int requests = 0;
  double transcribedSeconds = 0;
  double spokenSeconds = 0;
};

// What /metrics reports. Any thread may call it.
class Metrics {
 public:
  explicit Metrics(std::string modelName);

  void countResponse(std::string_view route, int status);
  void countResult(const GenerationResult& result);

  // In Prometheus's text format.
  std::string render(const EngineMetrics& engine, size_t connections, const AudioMetrics& audio) const;

 private:
  using Counters = prometheus::Family<prometheus::Counter>;

  std::string modelName_;
  prometheus::Registry registry_;
  Counters& responses_;
  Counters& answers_;
  Counters& lookups_;
  prometheus::Counter& draftSteps_;
  prometheus::Counter& drafted_;
  prometheus::Counter& accepted_;
  prometheus::Histogram& queueSeconds_;
  prometheus::Histogram& firstTokenSeconds_;
  prometheus::Histogram& tokenSeconds_;
  prometheus::Histogram& answerSeconds_;
};

}  // namespace reprise::server
