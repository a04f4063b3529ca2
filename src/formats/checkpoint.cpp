#include "formats/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/utf8.h"
#include "formats/gguf.h"
#include "formats/projector_names.h"
#include "formats/quantized_layers.h"
#include "formats/safetensors.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWeightsName = "model.safetensors";
constexpr std::string_view kIndexName = "model.safetensors.index.json";

fs::path folderOf(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

// PyTorch writes a zip archive, or in old versions a bare pickle.
bool isPickle(const fs::path& path) {
  if (!hasPickleName(path)) return false;
  const MappedFile file(path);
  return file.text().starts_with("PK\3\4") || file.text().starts_with("\x80");
}

[[noreturn]] void refusePickle(const fs::path& path) {
  fail(ErrorKind::kUnsupported,
       "{} holds pickle weights, which are not read, since they can run code. Use the model's safetensors or a GGUF.",
       path.string());
}

std::shared_ptr<Json> readConfig(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  if (!isPresent(path)) {
    fail(ErrorKind::kNotFound, "{} is missing. Download it into the folder of the weights.", path.string());
  }
  return std::make_shared<Json>(readJsonObject(path));
}

// `weights` is a safetensors file, one of its shards, or their index.
Checkpoint openSafetensors(fs::path weights) {
  const fs::path folder = folderOf(weights);
  if (const std::optional<SplitName> shard = SplitName::parse(weights); shard && shard->count > 1) {
    weights = folder / (shard->stem + ".safetensors.index.json");
    if (!isPresent(weights)) {
      fail(ErrorKind::kNotFound, "{} is missing. Download it into the folder of the shards.", weights.string());
    }
  }
  const std::shared_ptr<Json> config = readConfig(folder);
  const std::optional<QuantizationSettings> quantization = readQuantizationSettings(*config, folder);
  Checkpoint checkpoint{.path = folder, .folder = folder, .config = config};
  if (const fs::path path = folder / "generation_config.json"; isPresent(path)) {
    checkpoint.generationConfig = std::make_shared<const Json>(readJsonObject(path));
  }
  Safetensors stored = weights.extension() == ".json" ? readSafetensorsIndex(weights) : readSafetensors(weights);
  if (quantization) joinQuantizedLayers(*quantization, stored);
  checkpoint.tensors = std::move(stored.tensors);
  checkpoint.unreadable = std::move(stored.unreadable);
  checkpoint.integerLists = std::move(stored.integerLists);
  return checkpoint;
}

// GGUF is known by its content, since some model stores drop the extension.
Checkpoint openFile(const fs::path& path) {
  if (path.extension() == ".safetensors" || path.native().ends_with(".safetensors.index.json"))
    return openSafetensors(path);
  if (isPickle(path)) refusePickle(path);
  GgufFile file = readGguf(path);
  return {.path = path, .folder = folderOf(path), .tensors = std::move(file.tensors), .gguf = std::move(file.metadata)};
}

// Sorted, with a split model under the name of its first part. Hidden files are mostly macOS's "._" companions.
std::set<std::string> listModels(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::optional<SplitName> split = SplitName::parse(entry->path());
    const std::string name = split ? split->part(1) : entry->path().filename().string();
    if (!name.starts_with('.') && !isProjectorName(name)) names.insert(name);
  }
  if (error) failOnFile("read", folder, error.value());
  return names;
}

// A model may be readable where its folder cannot be listed, so that is no error.
fs::path projectorIn(const fs::path& folder, const std::string& model) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.insert(entry->path().filename().string());
  }
  const std::string name = chooseProjector(model, names);
  return name.empty() ? fs::path() : folder / name;
}

fs::path findWeights(const fs::path& folder) {
  for (const std::string_view name : {kWeightsName, kIndexName}) {
    if (isPresent(folder / name)) return folder / name;
  }
  const std::set<std::string> names = listModels(folder);
  for (const std::string_view extension : {".gguf", ".safetensors"}) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found), [&](const auto& name) { return name.ends_with(extension); });
    if (found.size() == 1) return folder / found[0];
    if (found.empty()) continue;
    std::ranges::transform(found, found.begin(), printable);
    fail(ErrorKind::kInvalidInput, "{} holds several models: {}. Give the path of one.", folder.string(),
         fmt::join(found, ", "));
  }
  if (const auto pickle = std::ranges::find_if(names, hasPickleName); pickle != names.end())
    refusePickle(folder / printable(*pickle));
  fail(ErrorKind::kNotFound,
       "{} holds no weights: no {}, {} or .gguf file. Check the path, or download the model again.", folder.string(),
       kWeightsName, kIndexName);
}

}  // namespace

bool hasPickleName(const fs::path& path) {
  constexpr std::array kExtensions = {".bin", ".pt", ".pth", ".ckpt", ".pkl"};
  return std::ranges::find(kExtensions, path.extension().string()) != kExtensions.end();
}

const Tensor& Checkpoint::tensor(std::string_view name) const {
  if (onTensorRead != nullptr) onTensorRead(*this, name);
  if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  if (const auto other = unreadable.find(name); other != unreadable.end()) {
    fail(ErrorKind::kUnsupported,
         "tensor {} in {} has the unsupported type {}. Use F32, F16 or BF16 weights, or a GGUF.", name, path.string(),
         printable(other->second));
  }
  fail(ErrorKind::kInvalidInput, "{} has no tensor {}. Check that its weights and configuration belong together.",
       path.string(), name);
}

Checkpoint openCheckpoint(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) failOnFile("read", path, error.value());
  return openFile(fs::is_directory(status) ? findWeights(path) : path);
}

Checkpoint openEncoderFiles(const fs::path& path) {
  const fs::path projector = projectorIn(path, "");
  const bool meant = !projector.empty() && !isPresent(path / kWeightsName) && !isPresent(path / kIndexName);
  return openCheckpoint(meant ? projector : path);
}

fs::path findProjector(const Checkpoint& model) {
  if (!model.gguf) return {};
  const std::string name = model.path.filename().string();
  fs::path beside = projectorIn(model.folder, name);
  if (!beside.empty() || !isPrecisionName(model.folder.filename().string())) return beside;
  return projectorIn(folderOf(model.folder), name);
}

}  // namespace reprise
