#include "formats/hub_client.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "formats/json.h"

namespace reprise {
namespace {

constexpr size_t kMaxReplyBytes = 16 << 20;
constexpr int kMaxListingPages = 100;  // of 1,000 files each
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 46;
constexpr size_t kHashChunkBytes = 1 << 20;
constexpr double kLockPollSeconds = 0.1;

[[noreturn]] void failOnReply(const std::string& repo) {
  fail(ErrorKind::kIo,
       "the reply about {} is not the hub's. Check HF_ENDPOINT and the proxy settings, or sign in to the network.",
       repo);
}

// Whatever goes wrong in `read`, the reply was not what the hub sends.
void readReply(const std::string& body, const std::string& repo, const std::function<void(const Json&)>& read) {
  try {
    read(parseJson(body, repo));
  } catch (const std::exception&) {
    failOnReply(repo);
  }
}

void addEntry(const Json& entry, HubListing& listing) {
  const auto path = entry.at("path").get<std::string>();
  if (entry.at("type") != "file" || !isSafeRelativePath(path)) return;
  HubFile file{.size = entry.at("size").get<uint64_t>(), .gitHash = entry.value("oid", "")};
  if (const auto lfs = entry.find("lfs"); lfs != entry.end() && lfs->is_object()) file.sha256 = lfs->at("oid");
  if (file.size <= kMaxFileBytes) listing[path] = std::move(file);
}

// From `Link: <url>; rel="next"`.
std::string nextPage(const HttpReply& reply) {
  const std::string link = reply.header("link");
  const size_t end = link.find(">; rel=\"next\"");
  const size_t start = link.rfind('<', end);
  return end == std::string::npos || start == std::string::npos ? "" : link.substr(start + 1, end - start - 1);
}

}  // namespace

HubClient::HubClient(HubName name, const HubSettings& settings, DownloadCallback progress)
    : name_(std::move(name)),
      settings_(settings),
      progress_(std::move(progress)),
      http_(settings, [this] { report(); }) {}

std::string HubClient::currentCommit() {
  std::string body;
  getText(fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, name_.repo, urlEncode(name_.revision)), body);
  std::string commit;
  readReply(body, name_.repo, [&](const Json& info) { commit = info.at("sha"); });
  if (!isCommitHash(commit)) failOnReply(name_.repo);
  return commit;
}

HubListing HubClient::list(const std::string& commit) {
  HubListing listing;
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true&expand=false", settings_.endpoint, name_.repo, commit);
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMaxListingPages) {
      fail(ErrorKind::kCapacity, "{} lists more than {} pages of files. Download the model by hand and give its path.",
           name_.repo, kMaxListingPages);
    }
    std::string body;
    url = nextPage(getText(url, body));
    readReply(body, name_.repo, [&](const Json& entries) {
      for (const Json& entry : entries) addEntry(entry, listing);
    });
  }
  return listing;
}

void HubClient::download(const HubSnapshot& snapshot, const HubListing& listing,
                         const std::vector<std::string>& paths) {
  std::vector<std::pair<std::string, HubFile>> missing;
  uint64_t total = 0;
  uint64_t toFetch = 0;
  for (const std::string& path : paths) {
    if (snapshot.has(path, listing.at(path))) continue;
    const HubFile& file = missing.emplace_back(path, withHash(snapshot, path, listing.at(path))).second;
    total += file.size;
    if (!snapshot.hasBlob(file)) toFetch += file.size - snapshot.partialBytes(file);
  }
  if (missing.empty()) return;
  snapshot.prepare(toFetch);
  totalBytes_ = total;
  for (const auto& [path, file] : missing) {
    downloadFile(snapshot, path, file);
    finishedBytes_ += file.size;
    report();
  }
}

void HubClient::downloadUncounted(const HubSnapshot& snapshot, const std::string& path, const HubFile& file) {
  if (snapshot.has(path, file)) return;
  snapshot.prepare(file.size);
  downloadFile(snapshot, path, withHash(snapshot, path, file));
}

HttpReply HubClient::getText(const std::string& url, std::string& body) {
  const auto append = [&](uint64_t position, std::string_view bytes) {
    if (position + bytes.size() > kMaxReplyBytes) {
      fail(ErrorKind::kIo,
           "the reply about {} is longer than the limit of {}. Check HF_ENDPOINT and the proxy settings.", name_.repo,
           formatBytes(kMaxReplyBytes));
    }
    body.resize(position);
    body += bytes;
  };
  HttpReply reply = http_.send({.url = url, .receive = append});
  if (!reply.ok()) refuse(reply);
  return reply;
}

std::string HubClient::fileUrl(const HubSnapshot& snapshot, const std::string& path) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_.repo, snapshot.commit(), urlEncode(path, "/"));
}

// A gated model's listing may hide its hashes. The file's own headers then give the hash, or the refusal.
HubFile HubClient::withHash(const HubSnapshot& snapshot, const std::string& path, HubFile file) {
  if (isBlobHash(file.blob())) return file;
  file_ = path;
  const HttpReply reply = http_.send({.url = fileUrl(snapshot, path)});
  if (reply.status >= 400) refuse(reply);
  std::string tag = reply.header(reply.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  if (!isBlobHash(tag)) failOnReply(name_.repo);
  return isCommitHash(tag) ? HubFile{.size = file.size, .gitHash = tag} : HubFile{.size = file.size, .sha256 = tag};
}

void HubClient::downloadFile(const HubSnapshot& snapshot, const std::string& path, const HubFile& file) {
  file_ = path;
  FileLock lock(snapshot.lockPath(file));
  while (!lock.tryLock()) {
    fileBytes_ = snapshot.partialBytes(file);
    http_.wait(kLockPollSeconds);
  }
  if (!snapshot.has(path, file) && !snapshot.hasBlob(file)) {
    GrowingFile partial(snapshot.partialPath(file));
    // The part that an earlier run left may be what is wrong, so a mismatch earns one fresh start.
    for (bool fresh = false;; fresh = true) {
      receive(fileUrl(snapshot, path), file, partial);
      if (matchesHash(partial, file)) break;
      partial.clear();
      if (!fresh) continue;
      fail(ErrorKind::kIo,
           "{} of {} arrived damaged twice: its checksum is not the hub's. Check HF_ENDPOINT and the "
           "proxy settings, and try again.",
           path, name_.repo);
    }
    partial.commitAs(snapshot.blobPath(file));
  }
  if (!snapshot.has(path, file)) snapshot.link(path, file);
  fileBytes_ = 0;
}

void HubClient::receive(const std::string& url, const HubFile& file, GrowingFile& partial) {
  const auto append = [&](uint64_t position, std::string_view bytes) {
    if (position == 0) partial.clear();
    fileBytes_ = position + bytes.size();
    if (fileBytes_ > file.size) {
      partial.clear();
      fail(ErrorKind::kIo,
           "{} of {} is longer than the {} that the hub lists. Check HF_ENDPOINT and the proxy settings.", file_,
           name_.repo, formatBytes(file.size));
    }
    partial.append(bytes);
  };
  // A body without a stated length may end early and look whole, so go on for as long as the file grows.
  for (uint64_t furthest = fileBytes_ = partial.size(); fileBytes_ < file.size; furthest = fileBytes_) {
    const HttpReply reply = http_.send({.url = url, .offset = [&] { return partial.size(); }, .receive = append});
    // 416: the server has nothing past this point, which leaves the verdict to the checksum.
    if (!reply.ok() && reply.status != 416) refuse(reply);
    if (fileBytes_ <= furthest) return;
  }
}

// Reads the file back, so that the check also covers what earlier runs wrote.
bool HubClient::matchesHash(const GrowingFile& partial, const HubFile& file) {
  if (partial.size() != file.size) return false;
  const bool gitBlob = file.sha256.empty();
  Hasher hasher(gitBlob ? Hasher::Algorithm::kSha1 : Hasher::Algorithm::kSha256);
  if (gitBlob) hasher.add(fmt::format("blob {}", file.size) + '\0');
  std::ifstream stream(partial.path(), std::ios::binary);
  std::string chunk(kHashChunkBytes, '\0');
  while (stream.read(chunk.data(), static_cast<std::streamsize>(chunk.size())).gcount() > 0) {
    hasher.add(std::string_view(chunk).substr(0, static_cast<size_t>(stream.gcount())));
    report();
  }
  return hasher.finishHex() == file.blob();
}

void HubClient::report() {
  const uint64_t done = std::min(finishedBytes_ + fileBytes_, totalBytes_);
  if (!progress_ || progress_({.file = file_, .doneBytes = done, .totalBytes = totalBytes_})) return;
  cancelled_ = true;
  fail(ErrorKind::kIo, "the download of {} was cancelled. Run this again to resume.", name_.repo);
}

void HubClient::refuse(const HttpReply& reply) const {
  const std::string code = reply.header("x-error-code");
  const bool denied = reply.status == 401 || reply.status == 403;
  const char* tokenAdvice = settings_.token.empty()
                                ? "set HF_TOKEN to a token of your account"
                                : "check that your token (HF_TOKEN, or the stored one) is valid and may read it";
  if (code == "GatedRepo") {
    fail(ErrorKind::kInvalidInput, "{0} is gated. Accept its terms at https://huggingface.co/{0}, and {1}.", name_.repo,
         tokenAdvice);
  }
  if (code == "RevisionNotFound") {
    fail(ErrorKind::kNotFound, "{} has no revision {}. Give one of its branches, tags or commits.", name_.repo,
         name_.revision);
  }
  if (file_.empty() && (denied || reply.status == 404)) {
    fail(ErrorKind::kNotFound,
         "{} is no file or folder here, and the hub shows no such model (HTTP {}). Check the spelling. If the model is "
         "private, {}.",
         name_.repo, reply.status, tokenAdvice);
  }
  fail(ErrorKind::kIo, "the hub answered HTTP {} for {}{}. {}.", reply.status, name_.repo,
       file_.empty() ? "" : "/" + file_,
       denied ? fmt::format("If it needs a login, {}", tokenAdvice) : "Try again later");
}

}  // namespace reprise
