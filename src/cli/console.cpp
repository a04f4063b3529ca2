#include "cli/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/utf8.h"
#include "cli/interrupt.h"
#include "cli/json_lines.h"

namespace reprise::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{64} << 20;
constexpr std::string_view kEraseLine = "\r\x1b[K";

bool barOnScreen = false;

// The escapes are JSON's, so that JSON stays valid.
std::string withoutControls(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const Utf8Char next = decodeUtf8(text);
    text.remove_prefix(next.length);
    const char32_t code = next.codePoint;
    const bool control = code < 0x20 || (code >= 0x7F && code <= 0x9F);
    if (!control || code == '\n' || code == '\t') {
      appendUtf8(safe, code);
    } else if (code != '\r') {
      safe += fmt::format("\\u{:04x}", static_cast<unsigned>(code));
    }
  }
  return safe;
}

// Returns 0, or the errno value.
int writeText(int descriptor, std::string_view text) { return writeAll(descriptor, bytesOfText(text)) ? 0 : errno; }

void eraseBar() {
  if (std::exchange(barOnScreen, false)) writeText(STDERR_FILENO, kEraseLine);
}

size_t terminalColumns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool inputIsTerminal() { return isatty(STDIN_FILENO) != 0; }
bool outputIsTerminal() { return isatty(STDOUT_FILENO) != 0; }

bool readSomeInput(std::string& input) {
  std::array<char, 1 << 16> piece{};
  while (waitForInput(STDIN_FILENO)) {
    const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count < 0) failOnFile("read", "standard input", errno);
    input.append(piece.data(), static_cast<size_t>(count));
    return count > 0;
  }
  return false;
}

std::string readInput() {
  std::string input;
  while (readSomeInput(input)) {
    if (input.size() > kMaxInputBytes) {
      fail(ErrorKind::kCapacity, "standard input is larger than the limit of {}. Split it.",
           formatBytes(kMaxInputBytes));
    }
  }
  return input;
}

void print(std::string_view text) {
  eraseBar();
  const int error =
      outputIsTerminal() ? writeText(STDOUT_FILENO, withoutControls(text)) : writeText(STDOUT_FILENO, text);
  if (error == EPIPE) throw OutputClosed{};
  if (error != 0) failOnFile("write", "standard output", error);
}

void printTable(const std::vector<std::pair<const char*, std::string>>& rows) {
  std::string text;
  for (const auto& [label, value] : rows) text += fmt::format("{:<15}{}\n", label, value);
  print(text);
}

void printJson(const Json& value) { print(toJsonLine(value) + "\n"); }

void printNote(std::string_view line) {
  eraseBar();
  writeText(STDERR_FILENO, withoutControls(line) + "\n");
}

void printStatus(std::string_view line) {
  if (isatty(STDERR_FILENO) != 0) printNote(line);
}

void printError(std::string_view message) { printNote(fmt::format("error: {}", message)); }

void ProgressBar::update(uint64_t done, uint64_t total) {
  static const bool kDrawable = isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb";
  firstDone_ = std::min(firstDone_, done);
  if (!kDrawable || total == 0 || clock_.seconds() < nextDraw_) return;
  nextDraw_ = clock_.seconds() + 0.1;
  // A line that wraps could not be erased.
  const std::string line = describe(std::min(done, total), total).substr(0, terminalColumns() - 1);
  writeText(STDERR_FILENO, fmt::format("{}{}", kEraseLine, line));
  barOnScreen = true;
}

void ProgressBar::clear() {
  eraseBar();
  nextDraw_ = clock_.seconds() + 0.1;
}

std::string ProgressBar::describe(uint64_t done, uint64_t total) const {
  constexpr size_t kCells = 20;
  const auto amount = [&](uint64_t value) {
    return unit_ == Unit::kBytes ? formatBytes(value) : withCommas(static_cast<int64_t>(value));
  };
  std::string line = fmt::format("{} [{:<{}}] {} of {}", label_, std::string(done * kCells / total, '#'), kCells,
                                 amount(done), amount(total));
  if (done > firstDone_ && clock_.seconds() > 2) {
    const double share = static_cast<double>(total - done) / static_cast<double>(done - firstDone_);
    const auto seconds = static_cast<int64_t>(clock_.seconds() * share);
    line += fmt::format(", {}:{:02} left", seconds / 60, seconds % 60);
  }
  return line;
}

}  // namespace reprise::cli
