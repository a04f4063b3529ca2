#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/stopwatch.h"
#include "formats/json.h"

namespace reprise::cli {

// Unwinds a command whose reader has gone, as `head` does. Nobody is left to tell.
struct OutputClosed {};

bool inputIsTerminal();
bool outputIsTerminal();

// Appends what standard input has next. False at its end, or after a signal.
bool readSomeInput(std::string& input);

// All of standard input, as it came.
std::string readInput();

// Writes whole UTF-8 characters to standard output now. A terminal gets control characters as visible escapes.
void print(std::string_view text);
void printJson(const Json& value);
void printTable(const std::vector<std::pair<const char*, std::string>>& rows);

// Lines on standard error. A status line is for someone who watches, and appears on a terminal only.
void printNote(std::string_view line);
void printStatus(std::string_view line);
void printError(std::string_view message);

// A bar on standard error, on a terminal only. It shows once the work has taken a moment, and leaves no trace.
class ProgressBar {
 public:
  enum class Unit { kBytes, kCount };
  ProgressBar(std::string label, Unit unit) : label_(std::move(label)), unit_(unit) {}
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void update(uint64_t done, uint64_t total);
  void clear();

 private:
  std::string describe(uint64_t done, uint64_t total) const;

  std::string label_;
  Unit unit_;
  Stopwatch clock_;
  double nextDraw_ = 0.3;
  uint64_t firstDone_ = UINT64_MAX;  // resumed work does not start at 0
};

}  // namespace reprise::cli
