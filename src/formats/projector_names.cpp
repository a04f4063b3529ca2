#include "formats/projector_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "formats/gguf.h"

namespace reprise {
namespace {

// The first is the fastest, and loses next to nothing.
constexpr std::array<std::string_view, 4> kPreferredPrecisions = {"q8", "f16", "bf16", "f32"};

std::string lowerBaseName(std::string_view file) { return lowerCase(file.substr(file.rfind('/') + 1)); }

bool isGguf(const std::string& name) { return name.ends_with(".gguf") && !name.starts_with('.'); }

std::vector<std::string> wordsOf(std::string_view file) {
  std::vector<std::string> words(1);
  for (const char c : lowerBaseName(file)) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      words.back() += c;
    } else {
      words.emplace_back();
    }
  }
  return words;
}

bool startsPrecision(std::string_view word) {
  const size_t digits = word.find_first_of("0123456789");
  constexpr std::array<std::string_view, 7> kLetters = {"q", "iq", "tq", "f", "bf", "fp", "mxfp"};
  return word == "ud" || (digits != std::string_view::npos && std::ranges::count(kLetters, word.substr(0, digits)) > 0);
}

// "qwen3 vl 2b " for both Qwen3-VL-2B-Q4_K_M.gguf and mmproj-Qwen3-VL-2B-F16.gguf.
std::string modelNameOf(std::string_view file) {
  const std::optional<SplitName> split = SplitName::parse(file);
  std::string name;
  for (const std::string& word : wordsOf(split ? split->stem : file)) {
    if (startsPrecision(word) || word == "gguf") break;
    if (word != "mmproj" && !word.empty()) name += word + " ";
  }
  return name;
}

size_t precisionRank(std::string_view file) {
  const std::vector<std::string> words = wordsOf(file);
  return std::ranges::find_first_of(kPreferredPrecisions, words) - kPreferredPrecisions.begin();
}

}  // namespace

bool isProjectorName(std::string_view file) {
  const std::string name = lowerBaseName(file);
  return isGguf(name) && name.find("mmproj") != std::string::npos;
}

std::string chooseProjector(std::string_view model, const std::set<std::string>& files) {
  const std::string wanted = modelNameOf(model);
  const bool takesAny = model.empty() || std::ranges::none_of(files, [&](const std::string& file) {
                          const std::string name = lowerBaseName(file);
                          return isGguf(name) && !isProjectorName(name) && name.find("imatrix") == std::string::npos &&
                                 modelNameOf(name) != wanted;
                        });
  const auto rank = [&](const std::string& file) {
    return std::pair(modelNameOf(file) != wanted, precisionRank(file));
  };
  std::string best;
  for (const std::string& file : files) {
    if (!isProjectorName(file) || (!takesAny && modelNameOf(file) != wanted)) continue;
    if (best.empty() || rank(file) < rank(best)) best = file;
  }
  return best;
}

bool isPrecisionName(std::string_view folder) { return startsPrecision(wordsOf(folder).front()); }

}  // namespace reprise
