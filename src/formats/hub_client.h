#pragma once

#include <string>
#include <vector>

#include "base/shared_file.h"
#include "formats/hub.h"
#include "formats/hub_cache.h"
#include "formats/hub_http.h"
#include "formats/hub_names.h"

namespace reprise {

// The hub's protocol, for one repository.
class HubClient {
 public:
  HubClient(HubName name, const HubSettings& settings, DownloadCallback progress);
  HubClient(const HubClient&) = delete;
  HubClient& operator=(const HubClient&) = delete;

  std::string currentCommit();
  HubListing list(const std::string& commit);

  // Brings those of the files that the snapshot lacks. Each is verified before it appears there.
  void download(const HubSnapshot& snapshot, const HubListing& listing, const std::vector<std::string>& paths);

  // The same for one small file that decides which others are needed. It is not counted as progress.
  void downloadUncounted(const HubSnapshot& snapshot, const std::string& path, const HubFile& file);

  bool cancelled() const { return cancelled_; }

 private:
  HttpReply getText(const std::string& url, std::string& body);
  std::string fileUrl(const HubSnapshot& snapshot, const std::string& path) const;
  HubFile withHash(const HubSnapshot& snapshot, const std::string& path, HubFile file);
  void downloadFile(const HubSnapshot& snapshot, const std::string& path, const HubFile& file);
  void receive(const std::string& url, const HubFile& file, GrowingFile& partial);
  bool matchesHash(const GrowingFile& partial, const HubFile& file);
  void report();
  [[noreturn]] void refuse(const HttpReply& reply) const;

  HubName name_;
  HubSettings settings_;
  DownloadCallback progress_;
  HubHttp http_;
  std::string file_;
  uint64_t fileBytes_ = 0;
  uint64_t finishedBytes_ = 0;
  uint64_t totalBytes_ = 0;
  bool cancelled_ = false;
};

}  // namespace reprise
