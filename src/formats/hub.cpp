#include "formats/hub.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/utf8.h"
#include "formats/hub_cache.h"
#include "formats/hub_client.h"
#include "formats/hub_names.h"
#include "formats/json.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

std::set<std::string> pathsOf(const HubListing& listing) {
  std::set<std::string> paths;
  for (const auto& [path, file] : listing) paths.insert(path);
  return paths;
}

bool isSharded(const Selection& selection) { return selection.files.back() == kShardIndex; }

// Adds the shards that the snapshot's index names, all of which must be among `files`.
void addShards(Selection& selection, const HubSnapshot& snapshot, const std::set<std::string>& files) {
  const fs::path path = snapshot.folder() / kShardIndex;
  const Json index = readJsonObject(path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail(ErrorKind::kInvalidInput, "{} has no weight_map. Use another revision of the model.", path.string());
  }
  std::set<std::string> shards;
  for (const Json& shard : *map) {
    const std::string file = shard.is_string() ? shard.get<std::string>() : "";
    if (!files.contains(file) || !file.ends_with(".safetensors")) {
      fail(ErrorKind::kInvalidInput,
           "{} names the shard {}, which the repository lacks. Use another revision of the model.", path.string(),
           printable(file));
    }
    shards.insert(file);
  }
  selection.files.insert(selection.files.end(), shards.begin(), shards.end());
}

fs::path modelPath(const HubSnapshot& snapshot, const Selection& selection) {
  return selection.gguf.empty() ? snapshot.folder() : snapshot.folder() / selection.gguf;
}

// Nothing where `files` hold no whole model.
std::optional<Selection> trySelect(const HubName& name, const HubSnapshot& snapshot,
                                   const std::set<std::string>& files) {
  try {
    Selection selection = selectFiles(name, files);
    if (isSharded(selection)) addShards(selection, snapshot, files);
    return selection;
  } catch (const Error& error) {
    logDebug("not in the cache: {}", error.what());
    return std::nullopt;
  }
}

bool holdsTokenizer(const std::set<std::string>& files) {
  return files.contains("tokenizer.json") || files.contains("tokenizer/tokenizer.json") ||
         files.contains("tokenizer.model") || (files.contains("vocab.json") && files.contains("merges.txt"));
}

// Without a listing, an absent file may be one that the repository lacks, or one that was never fetched.
bool leavesNoDoubt(const HubSnapshot& snapshot, const std::set<std::string>& present) {
  const auto settled = [&](const char* file) { return present.contains(file) || snapshot.isKnownAbsent(file); };
  if (!present.contains("tokenizer_config.json") || !settled("tokenizer.json") || !settled("generation_config.json")) {
    return false;
  }
  return settled("chat_template.jinja") ||
         readJsonFile(snapshot.folder() / "tokenizer_config.json").contains("chat_template");
}

std::set<std::string> wholeFiles(const HubSnapshot& snapshot, const std::optional<HubListing>& listing) {
  std::set<std::string> present = snapshot.presentFiles();
  if (listing) {
    std::erase_if(present, [&](const std::string& path) {
      return !listing->contains(path) || !snapshot.has(path, listing->at(path));
    });
  }
  return present;
}

struct CachedModel {
  fs::path path;
  bool complete = false;  // otherwise it serves only where the hub cannot be asked
};

std::optional<CachedModel> findInCache(const HubName& name, const HubSettings& settings) {
  const std::optional<HubSnapshot> snapshot = HubSnapshot::find(settings.cache, name.repo, name.revision);
  if (!snapshot) return std::nullopt;
  const std::optional<HubListing> listing = snapshot->readListing();
  const std::set<std::string> present = wholeFiles(*snapshot, listing);
  const std::optional<Selection> held = trySelect(name, *snapshot, present);
  if (!held) return std::nullopt;

  const bool gguf = !held->gguf.empty();
  if (listing) {
    const std::optional<Selection> wanted = trySelect(name, *snapshot, pathsOf(*listing));
    const bool complete = wanted && wanted->files == held->files;
    // Another quantisation can stand in for the preferred one, but a folder that lacks a file is no model.
    const auto isNoLoss = [&](const std::string& file) { return present.contains(file) || isOnlyForImages(file); };
    if (!gguf && !(wanted && wanted->gguf.empty() && std::ranges::all_of(wanted->files, isNoLoss))) return std::nullopt;
    return CachedModel{modelPath(*snapshot, *held), complete};
  }
  if (!gguf && !holdsTokenizer(present)) return std::nullopt;
  return CachedModel{modelPath(*snapshot, *held), gguf || leavesNoDoubt(*snapshot, present)};
}

void keepListing(const HubSnapshot& snapshot, const HubListing& listing) {
  try {
    snapshot.writeListing(listing);
  } catch (const Error& error) {
    logDebug("the listing is not kept: {}", error.what());  // a read-only cache may still hold every file
  }
}

void putInUse(HubClient& client, const HubName& name, const HubSnapshot& snapshot, const HubListing& listing,
              const std::vector<std::string>& files) {
  // Files that the new revision left unchanged, such as other quantisations, stay usable offline.
  for (const auto& [path, file] : listing) {
    if (snapshot.hasBlob(file) && !snapshot.has(path, file)) snapshot.link(path, file);
  }
  client.download(snapshot, listing, files);
  // Last, so that the previous revision stays in use until this one is whole.
  snapshot.writeRef(name.revision);
}

fs::path download(HubClient& client, const HubName& name, const HubSnapshot& snapshot) {
  const HubListing listing = client.list(snapshot.commit());
  const std::set<std::string> paths = pathsOf(listing);
  Selection selection = selectFiles(name, paths);
  keepListing(snapshot, listing);
  if (isSharded(selection)) {
    client.downloadUncounted(snapshot, kShardIndex, listing.at(kShardIndex));
    addShards(selection, snapshot, paths);
  }
  putInUse(client, name, snapshot, listing, selection.files);
  return modelPath(snapshot, selection);
}

// Nothing where `text` is a path that exists.
std::optional<HubName> hubNameOf(std::string_view text, const HubSettings& settings) {
  if (text.empty())
    fail(ErrorKind::kInvalidInput, "the model's name is empty. Give a folder, a .gguf file or a hub name.");
  std::error_code error;
  if (fs::exists(text, error)) return std::nullopt;
  if (error) failOnFile("open", text, error.value());
  std::optional<HubName> name = parseHubName(text);
  if (!name) {
    fail(ErrorKind::kNotFound,
         "cannot open {}: No such file or directory. Check the path, or give a hub name such as "
         "owner/model[:QUANT][@revision].",
         text);
  }
  if (settings.cache.empty()) {
    fail(ErrorKind::kInvalidInput, "there is no home folder to download {} into. Set HF_HOME.", text);
  }
  return name;
}

[[noreturn]] void refuseOffline(const HubName& name, const HubSettings& settings) {
  fail(ErrorKind::kNotFound,
       "{}{} is no file or folder here, and is not complete in {}. Check the name, or unset HF_HUB_OFFLINE to "
       "download it.",
       name.repo, name.quant.empty() ? "" : ":" + name.quant, settings.cache.string());
}

fs::path pull(const HubName& name, const HubSettings& settings, const DownloadCallback& progress,
              const std::optional<CachedModel>& fallback) {
  if (settings.offline) {
    if (fallback) return fallback->path;
    refuseOffline(name, settings);
  }
  HubClient client(name, settings, progress);
  std::string commit;
  try {
    commit = client.currentCommit();
  } catch (const Error& error) {
    if (client.cancelled() || (!fallback && error.kind() != ErrorKind::kIo)) throw;
    if (!fallback)
      fail(ErrorKind::kIo, "{} is no file or folder here, so it was sought on the hub: {}", name.repo, error.what());
    logWarning("using {} as it is, since the hub cannot say what it lacks: {}", fallback->path.string(), error.what());
    return fallback->path;
  }
  return download(client, name, HubSnapshot(settings.cache, name.repo, commit));
}

fs::path resolve(const HubName& name, const HubSettings& settings, const DownloadCallback& progress) {
  const std::optional<CachedModel> cached = findInCache(name, settings);
  return cached && cached->complete ? cached->path : pull(name, settings, progress, cached);
}

// The first path that ends in each of the names, as far as there is one.
std::vector<std::string> findNamed(const std::set<std::string>& paths, const std::vector<std::string>& names) {
  std::vector<std::string> found;
  for (const std::string& name : names) {
    const auto path = std::ranges::find(paths, fs::path(name), [](const fs::path& file) { return file.filename(); });
    if (path == paths.end()) break;
    found.push_back(*path);
  }
  return found;
}

std::vector<std::string> requireNamed(std::string_view collection, const std::set<std::string>& paths,
                                      const std::vector<std::string>& names) {
  std::vector<std::string> found = findNamed(paths, names);
  if (found.size() < names.size()) {
    fail(ErrorKind::kNotFound, "{} has no file {}. Check the name.", collection, printable(names[found.size()]));
  }
  return found;
}

std::set<std::string> filesUnder(const fs::path& folder) {
  std::set<std::string> paths;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    paths.insert(entry->path().lexically_relative(folder).string());
  }
  if (error) failOnFile("list", folder, error.value());
  return paths;
}

std::vector<fs::path> pathsUnder(const fs::path& folder, const std::vector<std::string>& files) {
  std::vector<fs::path> paths(files.size());
  std::ranges::transform(files, paths.begin(), [&](const std::string& file) { return folder / file; });
  return paths;
}

}  // namespace

fs::path resolveModel(std::string_view name, const DownloadCallback& progress, const HubSettings& settings) {
  const std::optional<HubName> hubName = hubNameOf(name, settings);
  return hubName ? resolve(*hubName, settings, progress) : fs::path(name);
}

fs::path resolveProjector(std::string_view name, const DownloadCallback& progress, const HubSettings& settings) {
  std::optional<HubName> hubName = hubNameOf(name, settings);
  if (!hubName) return name;
  hubName->encoders = true;
  return resolve(*hubName, settings, progress);
}

fs::path pullModel(std::string_view name, const DownloadCallback& progress, const HubSettings& settings) {
  if (settings.offline) return resolveModel(name, progress, settings);
  const std::optional<HubName> hubName = hubNameOf(name, settings);
  return hubName ? pull(*hubName, settings, progress, std::nullopt) : fs::path(name);
}

std::vector<fs::path> resolveFiles(std::string_view collection, const std::vector<std::string>& names,
                                   const DownloadCallback& progress, const HubSettings& settings) {
  const std::optional<HubName> name = hubNameOf(collection, settings);
  if (!name) return pathsUnder(collection, requireNamed(collection, filesUnder(collection), names));
  if (const std::optional<HubSnapshot> cached = HubSnapshot::find(settings.cache, name->repo, name->revision)) {
    const std::vector<std::string> held = findNamed(wholeFiles(*cached, cached->readListing()), names);
    if (held.size() == names.size()) return pathsUnder(cached->folder(), held);
  }
  if (settings.offline) refuseOffline(*name, settings);

  HubClient client(*name, settings, progress);
  const HubSnapshot snapshot(settings.cache, name->repo, client.currentCommit());
  const HubListing listing = client.list(snapshot.commit());
  const std::vector<std::string> files = requireNamed(name->repo, pathsOf(listing), names);
  keepListing(snapshot, listing);
  putInUse(client, *name, snapshot, listing, files);
  return pathsUnder(snapshot.folder(), files);
}

}  // namespace reprise
