#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace reprise {

struct HubFile {
  uint64_t size = 0;
  std::string gitHash;
  std::string sha256;  // only for a file in large-file storage

  // Its name in the cache, and what its content must hash to.
  const std::string& blob() const { return sha256.empty() ? gitHash : sha256; }
};

// All the files of one commit, by path.
using HubListing = std::map<std::string, HubFile>;

// One commit of one repository, in the cache layout of huggingface_hub:
//   models--owner--model/blobs/<hash>               content
//                       /snapshots/<commit>/<file>  links to blobs
//                       /refs/<revision>            a commit
//                       /trees/<commit>.json        the listing
//   .locks/models--owner--model/<hash>.lock
class HubSnapshot {
 public:
  HubSnapshot(const std::filesystem::path& cache, const std::string& repo, std::string commit);

  // The commit that the revision stood for at its last download.
  static std::optional<HubSnapshot> find(const std::filesystem::path& cache, const std::string& repo,
                                         const std::string& revision);

  const std::string& commit() const { return commit_; }
  std::filesystem::path folder() const { return root_ / "snapshots" / commit_; }
  std::filesystem::path blobPath(const HubFile& file) const { return root_ / "blobs" / file.blob(); }
  std::filesystem::path partialPath(const HubFile& file) const { return blobPath(file) += ".incomplete"; }
  std::filesystem::path lockPath(const HubFile& file) const { return locks_ / (file.blob() + ".lock"); }

  std::set<std::string> presentFiles() const;
  bool has(const std::string& path, const HubFile& file) const;
  bool hasBlob(const HubFile& file) const;
  uint64_t partialBytes(const HubFile& file) const;

  // Whether an earlier client noted that the commit has no such file.
  bool isKnownAbsent(const std::string& path) const;
  std::optional<HubListing> readListing() const;

  // Makes the folders that a download needs, and checks that the disk can take it.
  void prepare(uint64_t bytes) const;
  void link(const std::string& path, const HubFile& file) const;
  void writeListing(const HubListing& listing) const;
  void writeRef(const std::string& revision) const;

 private:
  std::filesystem::path listingPath() const { return root_ / "trees" / (commit_ + ".json"); }

  std::filesystem::path root_;
  std::filesystem::path locks_;
  std::string commit_;
};

}  // namespace reprise
