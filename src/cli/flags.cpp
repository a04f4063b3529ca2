// The only file that sees CLI11, which is slow to compile.
#include "cli/flags.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "base/numbers.h"
#include "base/words.h"

namespace reprise::cli {
namespace {

CLI::Option* addFlag(CLI::App& command, const Flag& flag) {
  if (!flag.shape) {
    const auto toggle = [&flag] { flag.take(""); };
    return command.add_flag_callback(flag.names, toggle, flag.help);
  }
  const auto takeAll = [&flag](const CLI::results_t& texts) {
    try {
      std::ranges::for_each(texts, flag.take);
    } catch (const Error& error) {
      throw UsageError(fmt::format("{}: {}", flag.names, error.what()));
    }
    return true;
  };
  return command.add_option(flag.names, CLI::callback_t(takeAll), flag.help)
      ->type_name(*flag.shape)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void define(CLI::App& command, const CommandSyntax& syntax) {
  std::map<const Flag*, CLI::Option*> options;
  for (const Flag& flag : syntax.flags) {
    CLI::Option* option = options[&flag] = addFlag(command, flag)->group(flag.heading)->required(flag.required);
    if (flag.splitsAtCommas) option->delimiter(',');
    if (flag.needs != nullptr) option->needs(options.at(flag.needs));
    if (flag.excludes != nullptr) option->excludes(options.at(flag.excludes));
  }
  for (const CommandSyntax& inner : syntax.commands) {
    define(*command.add_subcommand(inner.name, inner.job)->group("Commands")->footer(""), inner);
  }
  // With one at most, a prompt may be the name of another.
  if (!syntax.commands.empty()) command.require_subcommand(0, 1);
  command.callback([&syntax] {
    for (const auto& call : syntax.onChosen) call();
  });
}

std::unique_ptr<CLI::App> makeParser(const CommandSyntax& program) {
  auto app = std::make_unique<CLI::App>(program.job, program.name);
  app->set_version_flag("--version", "reprise " REPRISE_VERSION);
  app->footer("Try: reprise run \"Why is the sky blue?\"\n`reprise COMMAND --help` lists a command's flags.");
  app->get_formatter()->label("SUBCOMMAND", "COMMAND");
  define(*app, program);
  return app;
}

}  // namespace

std::optional<std::string> parseArguments(const CommandSyntax& program, int argc, const char* const* argv) {
  const std::unique_ptr<CLI::App> app = makeParser(program);
  try {
    app->parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::CallForHelp&) {
    return app->help();
  } catch (const CLI::CallForVersion&) {
    return app->version() + "\n";
  } catch (const CLI::ExtrasError& error) {
    throw UsageError(
        fmt::format("{}. Put a text with spaces in quotes, and see `reprise {} --help`.", error.what(), argv[1]));
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}. See `reprise {} --help`.", error.what(), argv[1]));
  }
}

std::string helpOf(const CommandSyntax& program) { return makeParser(program)->help(); }

Flag& Flags::value(const std::string& names, std::optional<std::string> shape, const std::string& help,
                   TakeValue take) {
  return command_.flags.emplace_back(Flag{heading_, names, std::move(shape), help, std::move(take)});
}

Flag& Flags::size(const std::string& names, uint64_t& target, const std::string& help) {
  return value(names, "SIZE", help, [&target](const std::string& text) {
    target = parseBytes(text);
    if (target == 0) fail(ErrorKind::kInvalidInput, "the limit must be above 0.");
  });
}

Flag& Flags::texts(const std::string& names, const std::string& shape, std::vector<std::string>& target,
                   const std::string& help) {
  return value(names, shape, help, [&target](const std::string& text) { target.push_back(text); });
}

Flag& Flags::choice(const std::string& names, const std::vector<std::string>& words, const std::string& help,
                    const std::function<void(size_t)>& take) {
  return value(names, listed(words, "|"), help, [words, take](const std::string& text) {
    const auto chosen = std::ranges::find(words, text);
    if (chosen == words.end()) {
      fail(ErrorKind::kInvalidInput, "\"{}\" is not one of {}.", printable(text), fmt::join(words, ", "));
    }
    take(chosen - words.begin());
  });
}

int Flags::parseCount(const std::string& text, int most) {
  const int count = parseNumber<int>(text);
  if (count < 1 || count > most) {
    fail(ErrorKind::kInvalidInput, "{} is not from 1 to {}.", count, withCommas(most));
  }
  return count;
}

}  // namespace reprise::cli
