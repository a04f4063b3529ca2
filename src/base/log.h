#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace reprise {

enum class LogLevel { kDebug, kWarning };

// Writes one line to standard error. Debug lines appear only with REPRISE_LOG=debug.
void logLine(LogLevel level, std::string_view message);

template <class... Args>
void logWarning(fmt::format_string<Args...> format, Args&&... args) {
  logLine(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void logDebug(fmt::format_string<Args...> format, Args&&... args) {
  logLine(LogLevel::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace reprise
