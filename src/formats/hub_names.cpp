#include "formats/hub_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "formats/checkpoint.h"
#include "formats/gguf.h"
#include "formats/projector_names.h"

namespace reprise {
namespace {

using Names = std::vector<std::string>;

constexpr std::array kSettingsFiles = {"config.json",         "generation_config.json",  "tokenizer_config.json",
                                       "chat_template.jinja", "special_tokens_map.json", "tokenizer.json"};
constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json", "chat_template.json"};
constexpr std::array kQuantizationFiles = {"hf_quant_config.json", "quantize_config.json"};
constexpr std::array kAdapterFiles = {"adapter_config.json", "adapter_model.safetensors"};
constexpr std::array kOlderTokenizerFiles = {"vocab.json", "merges.txt", "added_tokens.json", "tokenizer.model"};
// What MiniMax-H3 needs for text to video. Its repository also holds a second denoiser, and all again in another
// layout.
constexpr const char* kPartsIndex = "modular_model_index.json";
constexpr std::array kVideoParts = {"audio_scheduler/", "scheduler/",   "tokenizer/", "audio_vae/",
                                    "text_encoder/",    "transformer/", "vae/"};

// Four bits suit an edge device. Fewer cost too much quality to be chosen unasked.
constexpr std::array kPreferredQuants = {"q4_k_m", "q4_k_xl", "q4_k_s", "q4_0", "iq4_xs", "iq4_nl", "mxfp4", "q4_1",
                                         "q5_k_m", "q5_k_s",  "q5_0",   "q6_k", "q8_0",   "f16",    "bf16",  "f32"};

constexpr size_t kMaxNamePart = 96;
constexpr size_t kMaxNamesInMessage = 12;

bool isWordCharacter(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

// The hub's rule for an owner or a model. "--" separates the two in the cache.
bool isNamePart(std::string_view part) {
  const auto allowed = [](char c) { return isWordCharacter(c) || c == '-' || c == '.'; };
  return !part.empty() && part.size() <= kMaxNamePart && std::ranges::all_of(part, allowed) &&
         isWordCharacter(part.front()) && isWordCharacter(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool isRepo(std::string_view repo) {
  if (repo.ends_with(".gguf") || repo.ends_with(".safetensors")) return false;
  const size_t slash = repo.find('/');
  return isNamePart(repo.substr(0, slash)) && (slash == std::string_view::npos || isNamePart(repo.substr(slash + 1)));
}

// The text after `mark`, up to `other`.
std::optional<std::string_view> suffixAfter(std::string_view text, char mark, char other) {
  const size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + 1);
  return text.substr(0, text.find(other));
}

bool isHex(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == std::string_view::npos; }

std::string listed(const Names& names) {
  const auto shown = static_cast<std::ptrdiff_t>(std::min(names.size(), kMaxNamesInMessage));
  return fmt::format("{}{}", fmt::join(names.begin(), names.begin() + shown, ", "),
                     names.size() > kMaxNamesInMessage ? ", ..." : "");
}

std::string baseName(const std::string& file) { return file.substr(file.rfind('/') + 1); }

// One name for each model: projectors, importance matrices and later parts are GGUF files too.
Names ggufModels(const std::set<std::string>& files) {
  Names models;
  for (const std::string& file : files) {
    const std::string base = lowerCase(baseName(file));
    if (!base.ends_with(".gguf") || isProjectorName(base) || base.starts_with("imatrix")) continue;
    if (const auto split = SplitName::parse(file); !split || split->part(1) == baseName(file)) models.push_back(file);
  }
  return models;
}

// A whole word only: F16 is not BF16, and Q6_K is not Q6_K_L.
bool namesQuant(const std::string& file, const std::string& quant) {
  const std::string name = "/" + lowerCase(file) + "/";
  for (size_t at = name.find(quant, 1); at != std::string::npos; at = name.find(quant, at + 1)) {
    const bool startsWord = std::isalnum(static_cast<unsigned char>(name[at - 1])) == 0;
    if (startsWord && !isWordCharacter(name[at + quant.size()])) return true;
  }
  return false;
}

// Of several matches the shortest is the plain one: "Q4_K_M" before "UD-Q4_K_M".
std::string findQuant(const Names& models, const std::string& quant) {
  std::string best;
  for (const std::string& model : models) {
    if (namesQuant(model, quant) && (best.empty() || model.size() < best.size())) best = model;
  }
  return best;
}

std::string chooseGguf(const HubName& name, const Names& models) {
  if (name.quant.empty()) {
    for (const char* quant : kPreferredQuants) {
      if (std::string model = findQuant(models, quant); !model.empty()) return model;
    }
    if (models.size() == 1) return models.front();
    fail(ErrorKind::kInvalidInput, "{0} has several GGUF files: {1}. Choose one, as in {0}:{2}.", name.repo,
         listed(models), models.front());
  }
  if (models.empty()) {
    fail(ErrorKind::kNotFound, "{} has no GGUF file. Leave out :{}, or name a GGUF repository.", name.repo, name.quant);
  }
  std::string model = findQuant(models, lowerCase(name.quant));
  if (model.empty()) {
    fail(ErrorKind::kNotFound, "{} has no {} file. Choose from {}.", name.repo, name.quant, listed(models));
  }
  return model;
}

Selection selectGguf(const HubName& name, const std::string& model, const std::set<std::string>& files) {
  Selection selection{.files = {model}, .gguf = model};
  const std::optional<SplitName> split = SplitName::parse(model);
  for (int number = 2; split && number <= split->count; ++number) {
    std::string file = std::filesystem::path(model).replace_filename(split->part(number));
    if (!files.contains(file)) fail(ErrorKind::kNotFound, "{} lacks {}. Choose another :QUANT.", name.repo, file);
    selection.files.push_back(std::move(file));
  }
  if (std::string projector = chooseProjector(model, files); !projector.empty()) {
    selection.files.push_back(std::move(projector));
  }
  return selection;
}

Selection selectProjector(const HubName& name, const std::set<std::string>& files) {
  Names projectors;
  std::ranges::copy_if(files, std::back_inserter(projectors), isProjectorName);
  if (projectors.empty()) {
    fail(ErrorKind::kNotFound, "{} has no mmproj file. Name a repository that has one, or safetensors.", name.repo);
  }
  const std::string file = name.quant.empty() ? chooseProjector("", files) : chooseGguf(name, projectors);
  return {.files = {file}, .gguf = file};
}

Selection selectFolder(const char* weights, const std::set<std::string>& files) {
  Selection selection;
  const auto exists = [&](const char* file) { return files.contains(file); };
  std::ranges::copy_if(kSettingsFiles, std::back_inserter(selection.files), exists);
  std::ranges::copy_if(kProcessorFiles, std::back_inserter(selection.files), exists);
  std::ranges::copy_if(kQuantizationFiles, std::back_inserter(selection.files), exists);
  if (!exists("tokenizer.json"))
    std::ranges::copy_if(kOlderTokenizerFiles, std::back_inserter(selection.files), exists);
  selection.files.emplace_back(weights);
  return selection;
}

// Nothing unless the repository has every part.
std::optional<Selection> selectVideoParts(const std::set<std::string>& files) {
  if (!files.contains(kPartsIndex)) return std::nullopt;
  Selection selection{.files = {kPartsIndex}};
  for (const char* part : kVideoParts) {
    const size_t before = selection.files.size();
    std::ranges::copy_if(files, std::back_inserter(selection.files), [&](const std::string& file) {
      return file.starts_with(part) &&
             (file.ends_with(".json") || file.ends_with(".txt") || file.ends_with(".safetensors"));
    });
    if (selection.files.size() == before) return std::nullopt;
  }
  return selection;
}

[[noreturn]] void refuseRepo(const HubName& name, const std::set<std::string>& files) {
  for (const std::string& file : files) {
    if (hasPickleName(file) && file != "training_args.bin") {
      fail(ErrorKind::kUnsupported,
           "{} has only pickle weights ({}), which can run code as they load. Use a repository with safetensors or "
           "GGUF files.",
           name.repo, file);
    }
  }
  fail(ErrorKind::kUnsupported,
       "{} holds no model that can be loaded. Use a repository with config.json and model.safetensors (or its "
       "shards), or with GGUF files.",
       name.repo);
}

}  // namespace

std::optional<HubName> parseHubName(std::string_view text) {
  HubName name{.repo = std::string(text.substr(0, text.find_first_of(":@")))};
  if (!isRepo(name.repo)) return std::nullopt;
  for (const auto& [part, value] :
       {std::pair(&name.quant, suffixAfter(text, ':', '@')), std::pair(&name.revision, suffixAfter(text, '@', ':'))}) {
    if (!value) continue;
    if (!isSafeRelativePath(*value)) return std::nullopt;
    *part = *value;
  }
  return name;
}

bool isSafeRelativePath(std::string_view path) {
  if (std::ranges::any_of(path, [](unsigned char c) { return std::iscntrl(c) != 0 || c == '\\'; })) return false;
  const std::string closed = fmt::format("/{}/", path);
  return std::ranges::none_of(std::array{"//", "/./", "/../"},
                              [&](const char* step) { return closed.find(step) != std::string::npos; });
}

bool isCommitHash(std::string_view text) { return text.size() == 40 && isHex(text); }

bool isBlobHash(std::string_view text) { return (text.size() == 40 || text.size() == 64) && isHex(text); }

bool isOnlyForImages(std::string_view file) {
  return isProjectorName(file) || std::ranges::count(kProcessorFiles, file) > 0;
}

Selection selectFiles(const HubName& name, const std::set<std::string>& files) {
  if (std::optional<Selection> parts = selectVideoParts(files); parts && name.quant.empty()) return *std::move(parts);
  if (name.quant.empty() && files.contains("config.json")) {
    for (const char* weights : {"model.safetensors", kShardIndex}) {
      if (files.contains(weights)) return selectFolder(weights, files);
    }
  }
  if (name.encoders) return selectProjector(name, files);
  if (name.quant.empty() &&
      std::ranges::all_of(kAdapterFiles, [&](const char* file) { return files.contains(file); })) {
    return {.files = {kAdapterFiles.begin(), kAdapterFiles.end()}};
  }
  const Names models = ggufModels(files);
  if (models.empty() && name.quant.empty()) refuseRepo(name, files);
  return selectGguf(name, chooseGguf(name, models), files);
}

}  // namespace reprise
