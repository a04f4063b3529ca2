#pragma once

#include <charconv>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise::cli {

// The command line itself is wrong, whatever the model and the files hold.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What `check` gives. An Error that it throws becomes a usage error.
template <class Check>
auto asUsage(const Check& check) {
  try {
    return check();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

// An Error that it throws becomes a usage error that names the flag.
using TakeValue = std::function<void(const std::string&)>;

struct Flag {
  std::string heading;  // in the help
  std::string names;
  std::optional<std::string> shape;  // of its value, if it takes one
  std::string help;
  TakeValue take;
  bool required = false;
  bool splitsAtCommas = false;
  const Flag* needs = nullptr;  // both are earlier flags of its command
  const Flag* excludes = nullptr;
};

struct CommandSyntax {
  std::string name;
  std::string job;
  std::deque<Flag> flags;
  std::list<CommandSyntax> commands;            // at most one of which may follow
  std::vector<std::function<void()>> onChosen;  // called once its flags have their values
};

// Gives each flag its values. Returns the help or the version where the arguments ask for it.
std::optional<std::string> parseArguments(const CommandSyntax& program, int argc, const char* const* argv);
std::string helpOf(const CommandSyntax& program);

// CLI11 would read "010" as octal, wrap "-1" into an unsigned number, and take an empty value for 0.
template <class T>
T parseNumber(const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return value;
  const char* kind = std::is_unsigned_v<T> ? "a whole number from 0" : "a whole number";
  fail(ErrorKind::kInvalidInput, "\"{}\" is {} {}.", printable(text),
       error == std::errc::result_out_of_range ? "too large for" : "not", std::is_integral_v<T> ? kind : "a number");
}

// Adds flags to one command, under one heading of its help.
class Flags {
 public:
  Flags(CommandSyntax& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  Flag& value(const std::string& names, std::optional<std::string> shape, const std::string& help, TakeValue take);
  Flag& size(const std::string& names, uint64_t& target, const std::string& help);
  Flag& texts(const std::string& names, const std::string& shape, std::vector<std::string>& target,
              const std::string& help);
  // `take` gets the place of the chosen word.
  Flag& choice(const std::string& names, const std::vector<std::string>& words, const std::string& help,
               const std::function<void(size_t)>& take);

  template <class Target>
  Flag& text(const std::string& names, const std::string& shape, Target& target, const std::string& help) {
    return value(names, shape, help, [&target](const std::string& text) { target = text; });
  }

  template <class T>
  Flag& number(const std::string& names, std::optional<T>& target, const std::string& help) {
    return value(names, std::is_integral_v<T> ? "N" : "X", help,
                 [&target](const std::string& text) { target = parseNumber<T>(text); });
  }

  Flag& number(const std::string& names, int& target, const std::string& help) {
    return value(names, "N", help, [&target](const std::string& text) { target = parseNumber<int>(text); });
  }

  template <class Target>
  Flag& count(const std::string& names, Target& target, const std::string& help, int most = 1 << 24) {
    return value(names, "N", help, [&target, most](const std::string& text) { target = parseCount(text, most); });
  }

  template <class Target>
  Flag& toggle(const std::string& names, Target& target, const std::string& help, bool to = true) {
    return value(names, std::nullopt, help, [&target, to](const std::string& /*none*/) { target = to; });
  }

 private:
  static int parseCount(const std::string& text, int most);

  CommandSyntax& command_;
  std::string heading_;
};

}  // namespace reprise::cli
