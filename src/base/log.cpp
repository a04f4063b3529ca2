#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>

#include "base/system.h"

namespace reprise {
namespace {

// A logger of our own, so that a host program's spdlog settings stay untouched.
spdlog::logger makeLogger() {
  spdlog::logger logger("reprise", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern("%l: %v");
  logger.set_level(environment("REPRISE_LOG") == "debug" ? spdlog::level::debug : spdlog::level::warn);
  return logger;
}

}  // namespace

void logLine(LogLevel level, std::string_view message) {
  static spdlog::logger logger = makeLogger();
  logger.log(level == LogLevel::kDebug ? spdlog::level::debug : spdlog::level::warn,
             spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace reprise
