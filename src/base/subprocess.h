#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

struct SubprocessOptions {
  // Counts only the time spent waiting for the program, in write() and finish().
  std::chrono::milliseconds timeLimit{60'000};
  size_t maxOutputBytes = size_t{64} << 20;
  // Asked every few milliseconds. Once it says yes, the program is killed and the call throws.
  std::function<bool()> cancelled;
  // Unless it is empty, the program can read a copy of it from descriptor 3.
  std::string_view secondInput;
};

// Whether PATH has a program of this name.
bool hasProgram(std::string_view name);

// Another program, started with no shell. It inherits nothing but its streams, and is killed with this object.
//
// Errors are kNotFound where it is not installed, kCapacity beyond a limit, and kIo where it fails. The last quotes
// the end of its standard error.
class Subprocess {
 public:
  explicit Subprocess(const std::vector<std::string>& arguments, SubprocessOptions options = {});
  ~Subprocess();
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  // Feeds its standard input. What a program no longer reads is dropped.
  void write(std::string_view input);

  // What has come from its standard output so far, which then no longer counts against the limit.
  std::string takeOutput();

  // Ends its input, waits for it, and returns the rest of its standard output.
  std::string finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

std::string runProgram(const std::vector<std::string>& arguments, std::string_view input,
                       SubprocessOptions options = {});

}  // namespace reprise
