#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "formats/checkpoint.h"

namespace reprise::cli {
namespace {

// Opens no weights where the tokenizer has files of its own.
Checkpoint openForTokenizer(const std::filesystem::path& path) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(path / name, ignored);
  };
  if (!has("tokenizer.json") && !has("vocab.json")) return openCheckpoint(path);
  Checkpoint checkpoint = {.path = path, .folder = path};
  // The config may name the tokenizer's class.
  if (has("config.json")) checkpoint.config = std::make_shared<Json>(readJsonObject(path / "config.json"));
  return checkpoint;
}

}  // namespace

void tokenizeCommand(const Options& options) {
  const Tokenizer tokenizer = Tokenizer::load(openForTokenizer(locateModel(options.config.model)));
  if (inputIsTerminal()) printStatus("Type the text, then press Ctrl-D.");
  print(fmt::format("[{}]\n", fmt::join(tokenizer.encode(readInput()), ",")));
}

}  // namespace reprise::cli
