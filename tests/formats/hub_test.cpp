#include "formats/hub.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <future>
#include <optional>
#include <set>

#include "base/files.h"
#include "base/shared_file.h"
#include "mock_hub.h"
#include "support/expect_error.h"
#include "support/real_model.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::ElementsAre;
using testing::failsWith;
using ::testing::Field;
using ::testing::IsEmpty;
using testing::MockReply;
using testing::MockRequest;
using ::testing::Not;
using ::testing::SizeIs;

// Sets or, given null, unsets variables for its lifetime.
class ScopedEnvironment {
 public:
  ScopedEnvironment(std::initializer_list<std::pair<const char*, const char*>> variables) {
    for (const auto& [name, value] : variables) {
      const char* old = std::getenv(name);
      saved_.emplace_back(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
      set(name, value);
    }
  }
  ~ScopedEnvironment() {
    for (const auto& [name, value] : saved_) set(name, value ? value->c_str() : nullptr);
  }

 private:
  static int set(const char* name, const char* value) {
    return value != nullptr ? setenv(name, value, 1) : unsetenv(name);
  }
  std::vector<std::pair<const char*, std::optional<std::string>>> saved_;
};

std::string read(const fs::path& path) { return readFile(path, 1 << 20); }

std::set<std::string> filesUnder(const fs::path& folder) {
  std::set<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) files.insert(entry.path().lexically_relative(folder).string());
  }
  return files;
}

std::string weightBytes() {
  std::string bytes;
  for (int i = 0; bytes.size() < 100'000; ++i) bytes += std::to_string(i);
  return bytes;
}

class Hub : public ::testing::Test {
 protected:
  Hub() {
    hub.files = {{"config.json", "{}\n"},           {"generation_config.json", "{} "}, {"tokenizer.json", "[]"},
                 {"tokenizer_config.json", "{ }"},  {"chat_template.jinja", ""},       {"model.safetensors", weights},
                 {"pytorch_model.bin", "a pickle"}, {"onnx/model.onnx", "a graph"},    {"README.md", "words"}};
  }

  fs::path resolve(const std::string& suffix = "", const DownloadCallback& progress = {}) const {
    return resolveModel("owner/model" + suffix, progress, settings);
  }
  fs::path pull(const std::string& suffix = "") const { return pullModel("owner/model" + suffix, {}, settings); }
  auto resolving(const std::string& suffix = "") const {
    return [this, suffix] { resolve(suffix); };
  }

  fs::path repo() const { return settings.cache / "models--owner--model"; }
  fs::path snapshot() const { return repo() / "snapshots" / hub.commit; }
  fs::path partial() const { return repo() / "blobs" / (hub.hashOf("model.safetensors") + ".incomplete"); }

  // Lays files down as releases of huggingface_hub that keep no listing do.
  void fillCache(std::initializer_list<const char*> paths) const {
    fs::create_directories(snapshot());
    home.write(repo() / "refs/main", hub.commit);
    for (const char* path : paths) {
      home.write(repo() / "blobs" / hub.hashOf(path), hub.files.at(path));
      fs::create_symlink("../../blobs/" + hub.hashOf(path), snapshot() / path);
    }
  }

  void expectResolvesWithoutNetwork(const fs::path& expected, const std::string& suffix = "") {
    hub.site.takeRequests();
    const std::set<std::string> before = filesUnder(home.path());
    EXPECT_EQ(resolve(suffix), expected);
    EXPECT_THAT(hub.site.takeRequests(), IsEmpty());
    EXPECT_EQ(filesUnder(home.path()), before);
  }

  std::vector<std::string> cdnRanges() {
    std::vector<std::string> ranges;
    for (const MockRequest& request : hub.cdn.takeRequests()) ranges.push_back(request.range);
    return ranges;
  }

  const ScopedEnvironment direct{{"no_proxy", "127.0.0.1"}};
  const std::string weights = weightBytes();
  testing::TempDir home;
  testing::MockHub hub;
  HubSettings settings{.endpoint = hub.site.url(), .cache = home.path() / "hub", .firstRetrySeconds = 0.001};
};

TEST_F(Hub, TakesAnExistingPathAndRefusesAMistypedOne) {
  const fs::path file = home.write("a:b@c.gguf", "");
  EXPECT_EQ(resolveModel(file.string(), {}, settings), file);
  EXPECT_EQ(pullModel(home.path().string(), {}, settings), home.path());
  for (const char* name : {"./no-model", "no-model.gguf", "/no/model", "no/such/model"}) {
    EXPECT_THAT([&] { resolveModel(name, {}, settings); }, failsWith(ErrorKind::kNotFound, name, "Check the path"));
  }
  EXPECT_THAT(hub.site.takeRequests(), IsEmpty());
  EXPECT_THAT([&] { resolveModel("models/typo", {}, settings); },
              failsWith(ErrorKind::kNotFound, "models/typo is no file or folder", "no such model"));
  EXPECT_FALSE(fs::exists(settings.cache));
}

TEST_F(Hub, FetchesOnlyWhatIsNeededIntoTheHubsLayout) {
  EXPECT_EQ(resolve(), snapshot());
  EXPECT_THAT(filesUnder(snapshot()), ElementsAre("chat_template.jinja", "config.json", "generation_config.json",
                                                  "model.safetensors", "tokenizer.json", "tokenizer_config.json"));
  EXPECT_EQ(read(snapshot() / "model.safetensors"), weights);
  EXPECT_EQ(read(repo() / "refs/main"), hub.commit);
  // From `echo '{}' | git hash-object --stdin`.
  EXPECT_EQ(fs::read_symlink(snapshot() / "config.json"), "../../blobs/0967ef424bce6791893e9a57bb952f80fd536e93");
  expectResolvesWithoutNetwork(snapshot());
  expectResolvesWithoutNetwork(snapshot(), "@" + hub.commit);
}

TEST_F(Hub, FetchesSingleFilesOfACollectionByTheirNames) {
  hub.files = {{"en/a/a.onnx", "voice a"}, {"en/a/a.onnx.json", "{}"}, {"en/b/b.onnx", "voice b"}};
  const auto files = [&](const std::string& collection, const std::vector<std::string>& names) {
    return resolveFiles(collection, names, {}, settings);
  };
  const auto expected = ElementsAre(snapshot() / "en/a/a.onnx.json", snapshot() / "en/a/a.onnx");
  EXPECT_THAT(files("owner/model", {"a.onnx.json", "a.onnx"}), expected);
  EXPECT_EQ(read(snapshot() / "en/a/a.onnx"), "voice a");
  EXPECT_THAT([&] { files("owner/model", {"c.onnx"}); }, failsWith(ErrorKind::kNotFound, "has no file c.onnx"));

  settings.offline = true;
  EXPECT_THAT(files("owner/model", {"a.onnx.json", "a.onnx"}), expected);
  EXPECT_THAT(files(snapshot().string(), {"a.onnx.json", "a.onnx"}), expected);
  EXPECT_THAT([&] { files("owner/model", {"b.onnx"}); }, failsWith(ErrorKind::kNotFound, "HF_HUB_OFFLINE"));
}

TEST_F(Hub, FetchesTheShardsOfTheIndexAndReportsTheirProgress) {
  hub.files = {{"config.json", "{}"},
               {"model.safetensors.index.json", R"({"weight_map": {"x": "a.safetensors", "y": "b c.safetensors"}})"},
               {"a.safetensors", weights},
               {"b c.safetensors", "second"},
               {"consolidated.safetensors", "the same again"}};
  std::vector<uint64_t> done;
  uint64_t total = 0;
  resolve("", [&](const DownloadProgress& progress) {
    done.push_back(progress.doneBytes);
    total = progress.totalBytes;
    return true;
  });
  EXPECT_THAT(filesUnder(snapshot()),
              ElementsAre("a.safetensors", "b c.safetensors", "config.json", "model.safetensors.index.json"));
  EXPECT_EQ(total, 2 + weights.size() + 6);
  EXPECT_EQ(done.back(), total);
  EXPECT_TRUE(std::ranges::is_sorted(done));
  expectResolvesWithoutNetwork(snapshot());

  fs::remove(snapshot() / "a.safetensors");
  settings.offline = true;
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kNotFound, "not complete", "HF_HUB_OFFLINE"));
}

TEST_F(Hub, FetchesASplitGgufAndLetsItStandInOffline) {
  hub.files = {{"Q8_0/m-00001-of-00002.gguf", "1"},
               {"Q8_0/m-00002-of-00002.gguf", "2"},
               {"m-Q4_0.gguf", "4"},
               {"mmproj-Q8_0.gguf", "p"}};
  const fs::path first = snapshot() / "Q8_0/m-00001-of-00002.gguf";
  EXPECT_EQ(resolve(":Q8_0"), first);
  EXPECT_THAT(filesUnder(snapshot()), SizeIs(3));
  EXPECT_EQ(read(snapshot() / "mmproj-Q8_0.gguf"), "p");
  EXPECT_EQ(read(snapshot() / "Q8_0/m-00002-of-00002.gguf"), "2");
  expectResolvesWithoutNetwork(first, ":q8_0");
  settings.offline = true;
  expectResolvesWithoutNetwork(first);
  settings.offline = false;
  EXPECT_EQ(resolve(), snapshot() / "m-Q4_0.gguf");
}

TEST_F(Hub, FetchesAProjectorAlone) {
  hub.files = {{"m-F16.gguf", "m"}, {"mmproj-F32.gguf", "32"}, {"mmproj-F16.gguf", "16"}};
  EXPECT_EQ(resolveProjector("owner/model", {}, settings), snapshot() / "mmproj-F16.gguf");
  EXPECT_EQ(resolveProjector("owner/model:F32", {}, settings), snapshot() / "mmproj-F32.gguf");
  EXPECT_THAT(filesUnder(snapshot()), ElementsAre("mmproj-F16.gguf", "mmproj-F32.gguf"));
}

TEST_F(Hub, FetchesWhatImagesNeedButRunsOfflineWithoutIt) {
  const std::array processorFiles = {"preprocessor_config.json", "processor_config.json", "chat_template.json"};
  for (const char* file : processorFiles) hub.files[file] = file;
  resolve();
  for (const char* file : processorFiles) EXPECT_TRUE(fs::remove(snapshot() / file)) << file;
  settings.offline = true;
  expectResolvesWithoutNetwork(snapshot());
  settings.offline = false;
  EXPECT_EQ(read(resolve() / "processor_config.json"), "processor_config.json");
}

TEST_F(Hub, PullsANewRevisionAndKeepsTheOldOneUntilItIsWhole) {
  hub.files["m-Q4_0.gguf"] = "4";
  resolve(":Q4_0");
  const fs::path old = resolve();
  hub.commit = std::string(40, 'b');
  hub.files["model.safetensors"] = "retrained";
  hub.cdn.tamper([](const MockRequest&, MockReply& reply) { reply.status = 503; });
  EXPECT_THAT([&] { pull(); }, failsWith(ErrorKind::kIo, "503", "model.safetensors"));
  expectResolvesWithoutNetwork(old);

  hub.cdn.tamper({});
  EXPECT_EQ(read(pull() / "model.safetensors"), "retrained");
  expectResolvesWithoutNetwork(snapshot());
  expectResolvesWithoutNetwork(snapshot() / "m-Q4_0.gguf", ":Q4_0");
}

TEST_F(Hub, FollowsANamedRevision) {
  resolve("@refs/pr/1");
  EXPECT_THAT(filesUnder(repo() / "refs"), ElementsAre("refs/pr/1"));
  EXPECT_THAT(resolving("@v9"), failsWith(ErrorKind::kNotFound, "no revision v9"));
}

TEST_F(Hub, UsesACacheThatHasNoListing) {
  fillCache({"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "model.safetensors"});
  home.write(repo() / ".no_exist" / hub.commit / "generation_config.json", "");
  expectResolvesWithoutNetwork(snapshot());
}

TEST_F(Hub, CompletesAHalfFilledSnapshot) {
  fillCache({"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"});
  hub.site.tamper([](const MockRequest&, MockReply& reply) { reply.status = 503; });
  EXPECT_EQ(resolve(), snapshot()) << "nothing says that a template is missing, so it serves while the hub is down";
  hub.site.tamper({});
  EXPECT_TRUE(fs::exists(resolve() / "chat_template.jinja"));
  EXPECT_THAT(cdnRanges(), IsEmpty());

  fs::remove(snapshot() / "chat_template.jinja");
  settings.offline = true;
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kNotFound, "not complete"));
}

TEST_F(Hub, ReplacesATruncatedBlob) {
  fs::resize_file(resolve() / "model.safetensors", 10);
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
}

TEST_F(Hub, ResumesForAsLongAsItGetsFurther) {
  hub.cdn.tamper([](const MockRequest&, MockReply& reply) { reply.cutAt = 15'000; });
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
  EXPECT_THAT(cdnRanges(), ElementsAre("", "bytes=15000-", "bytes=30000-", "bytes=45000-", "bytes=60000-",
                                       "bytes=75000-", "bytes=90000-"));
}

TEST_F(Hub, StartsOverWhereRangesAreIgnored) {
  home.write(partial(), weights.substr(0, 500));
  hub.cdn.tamper([&](const MockRequest&, MockReply& reply) { reply = {.body = weights}; });
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
  EXPECT_THAT(cdnRanges(), ElementsAre("bytes=500-"));
}

TEST_F(Hub, DiscardsADamagedPartFromAnEarlierRun) {
  home.write(partial(), "rot");
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
  EXPECT_THAT(cdnRanges(), ElementsAre("bytes=3-", ""));
}

TEST_F(Hub, PutsNoWrongContentIntoUse) {
  hub.site.tamper([](const MockRequest& request, MockReply& reply) {
    if (request.target == "/small/tokenizer.json") reply.body = "{}";
  });
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "tokenizer.json", "checksum"));
  hub.site.tamper({});
  hub.cdn.tamper([](const MockRequest&, MockReply& reply) { reply.body[7] ^= 1; });
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "model.safetensors", "checksum"));
  hub.cdn.tamper([](const MockRequest&, MockReply& reply) { reply.body += "more"; });
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "model.safetensors", "longer"));
  EXPECT_FALSE(fs::exists(snapshot() / "model.safetensors"));
  EXPECT_FALSE(fs::exists(repo() / "refs/main"));
}

TEST_F(Hub, RetriesABusyHub) {
  hub.site.tamper([count = 0](const MockRequest&, MockReply& reply) mutable {
    if (++count <= 3) reply = {.status = count == 1 ? 429 : 502, .body = "busy"};
  });
  EXPECT_EQ(resolve(), snapshot());
}

TEST_F(Hub, GivesUpOnAStall) {
  settings.stallSeconds = 0.5;
  hub.cdn.tamper([count = 0](const MockRequest&, MockReply& reply) mutable {
    reply.cutAt = 0;
    reply.hang = ++count == 5;
  });
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "no data for 0.5 seconds", "resume"));
}

TEST_F(Hub, KeepsWhatArrivedBeforeACancel) {
  hub.cdn.tamper([](const MockRequest&, MockReply& reply) {
    reply.cutAt = 5'000;
    reply.hang = true;
  });
  EXPECT_THAT([&] { resolve("", [](const DownloadProgress& progress) { return progress.doneBytes < 5'000; }); },
              failsWith(ErrorKind::kIo, "cancelled"));
  const uintmax_t kept = fs::file_size(partial());
  EXPECT_GT(kept, 4'900);
  hub.cdn.tamper({});
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
  EXPECT_THAT(cdnRanges(), ElementsAre("", "bytes=" + std::to_string(kept) + "-"));
}

TEST_F(Hub, ResumesAfterTheDiskFilledUp) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{.rlim_cur = 40'000, .rlim_max = limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "Free some disk space"));
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
  EXPECT_THAT(cdnRanges(), ElementsAre("", "bytes=40000-"));
}

TEST_F(Hub, RefusesAModelLargerThanTheDiskBeforeFetchingIt) {
  hub.files = {{"m.gguf", "1234567"}};
  hub.site.tamper([](const MockRequest&, MockReply& reply) {
    if (const size_t at = reply.body.find("\"size\": 7"); at != std::string::npos) reply.body.insert(at + 9, 13, '0');
  });
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "the download needs", "HF_HUB_CACHE"));
  EXPECT_THAT(cdnRanges(), IsEmpty());
}

TEST_F(Hub, TwoPullsAtOnceFetchEachFileOnce) {
  const fs::path lockFile =
      home.write(settings.cache / ".locks/models--owner--model" / (hub.hashOf("model.safetensors") + ".lock"), "");
  auto lock = std::make_unique<FileLock>(lockFile);
  ASSERT_TRUE(lock->tryLock());
  std::array<std::promise<void>, 2> waiting;
  std::vector<std::future<fs::path>> pulls;
  for (std::promise<void>& arrived : waiting) {
    const DownloadCallback progress = [&arrived, seen = false](const DownloadProgress& now) mutable {
      if (now.file == "model.safetensors" && !std::exchange(seen, true)) arrived.set_value();
      return true;
    };
    pulls.push_back(
        std::async(std::launch::async, [this, progress] { return pullModel("owner/model", progress, settings); }));
  }
  for (std::promise<void>& arrived : waiting) arrived.get_future().wait_for(std::chrono::seconds(60));
  EXPECT_THAT(cdnRanges(), IsEmpty());
  lock.reset();
  for (std::future<fs::path>& result : pulls) EXPECT_EQ(read(result.get() / "model.safetensors"), weights);
  EXPECT_THAT(cdnRanges(), SizeIs(1));
}

TEST_F(Hub, OpensAGateWithATokenThatOnlyTheHubSees) {
  hub.gateToken = "hf_test";
  hub.hidesHashes = true;
  EXPECT_THAT(resolving(),
              failsWith(ErrorKind::kInvalidInput, "gated", "https://huggingface.co/owner/model", "HF_TOKEN"));
  hub.site.takeRequests();
  settings.token = "hf_test";
  EXPECT_EQ(read(resolve() / "model.safetensors"), weights);
  EXPECT_THAT(hub.site.takeRequests(), Each(Field(&MockRequest::authorization, "Bearer hf_test")));
  EXPECT_THAT(hub.cdn.takeRequests(), ElementsAre(Field(&MockRequest::authorization, "")));
  expectResolvesWithoutNetwork(snapshot());

  settings.token = "hf_test\r\nX-Other: 1";
  EXPECT_THAT([&] { pull(); }, failsWith(ErrorKind::kInvalidInput, "token"));
}

TEST_F(Hub, LetsNoNameFromTheHubLeaveTheCache) {
  hub.files = {{"../../../../out-Q4_0.gguf", "x"}, {(home.path() / "out-Q8_0.gguf").string(), "y"}};
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kUnsupported, "holds no model"));

  hub.files = {{"config.json", "{}"},
               {"../../../../out.safetensors", "x"},
               {"model.safetensors.index.json", R"({"weight_map": {"x": "../../../../out.safetensors"}})"}};
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kInvalidInput, "out.safetensors", "lacks"));

  hub.commit = "../../../out";
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "not the hub's"));
  EXPECT_THAT(filesUnder(home.path()), Each(::testing::StartsWith("hub/")));
}

TEST_F(Hub, RefusesRepliesThatAreNotTheHubs) {
  const auto answerWith = [&](const MockReply& answer) {
    hub.site.tamper([answer](const MockRequest&, MockReply& reply) { reply = answer; });
  };
  answerWith({.body = "<html>Sign in to the Wi-Fi</html>"});
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "not the hub's"));
  answerWith({.body = std::string(17 << 20, ' ')});
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "16.0 MiB"));
  answerWith({.status = 302, .headers = {{"Location", "/again"}}});
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "redirects more than"));
  answerWith({.status = 302, .headers = {{"Location", "ftp" + hub.cdn.url().substr(4)}}});
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kIo, "insecure"));
}

TEST_F(Hub, GoesThroughTheConfiguredProxy) {
  testing::MockServer proxy([](const MockRequest&) { return MockReply{.status = 404}; });
  const ScopedEnvironment environment{
      {"http_proxy", proxy.url().c_str()}, {"no_proxy", nullptr}, {"NO_PROXY", nullptr}};
  EXPECT_THAT(resolving(), failsWith(ErrorKind::kNotFound, "404"));
  EXPECT_THAT(proxy.takeRequests(), Not(IsEmpty()));
  EXPECT_THAT(hub.site.takeRequests(), IsEmpty());
}

TEST(HubSettings, ReadsTheVariablesOfHuggingfaceHub) {
  const testing::TempDir home;
  home.write("huggingface/token", "hf_stored\n");
  const ScopedEnvironment plain{{"XDG_CACHE_HOME", home.path().c_str()},
                                {"HF_HOME", nullptr},
                                {"HF_HUB_CACHE", nullptr},
                                {"HUGGINGFACE_HUB_CACHE", nullptr},
                                {"HF_TOKEN", nullptr},
                                {"HF_TOKEN_PATH", nullptr},
                                {"HF_ENDPOINT", nullptr},
                                {"HF_HUB_OFFLINE", "0"}};
  HubSettings settings = HubSettings::fromEnvironment();
  EXPECT_EQ(settings.cache, home.path() / "huggingface/hub");
  EXPECT_EQ(settings.token, "hf_stored");
  EXPECT_EQ(settings.endpoint, "https://huggingface.co");
  EXPECT_FALSE(settings.offline);

  const ScopedEnvironment moved{{"HOME", home.path().c_str()}, {"HF_HOME", "~/hf"}, {"HF_HUB_OFFLINE", "True"}};
  settings = HubSettings::fromEnvironment();
  EXPECT_EQ(settings.cache, home.path() / "hf/hub");
  EXPECT_EQ(settings.token, "");
  EXPECT_TRUE(settings.offline);

  const ScopedEnvironment given{
      {"HF_HUB_CACHE", "/models"}, {"HF_TOKEN", "hf_given"}, {"HF_ENDPOINT", "https://mirror.invalid/"}};
  settings = HubSettings::fromEnvironment();
  EXPECT_EQ(settings.cache, "/models");
  EXPECT_EQ(settings.token, "hf_given");
  EXPECT_EQ(settings.endpoint, "https://mirror.invalid");
}

TEST(RealHub, GivesAWholeModelThatThenResolvesOffline) {
  REPRISE_REAL_MODEL(folder, testing::kRealChatModel);
  EXPECT_THAT(read(folder / "config.json"), ::testing::HasSubstr("LlamaForCausalLM"));
  EXPECT_GT(fs::file_size(folder / "model.safetensors"), 2 * 134'000'000);
  HubSettings offline = HubSettings::fromEnvironment();
  offline.offline = true;
  EXPECT_EQ(resolveModel(testing::kRealChatModel, {}, offline), folder);
}

}  // namespace
}  // namespace reprise
