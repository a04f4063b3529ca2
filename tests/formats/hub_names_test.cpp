#include "formats/hub_names.h"

#include <gmock/gmock.h>

#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using testing::failsWith;

Selection select(const std::string& quant, const std::set<std::string>& files) {
  return selectFiles({.repo = "owner/model", .quant = quant}, files);
}

TEST(HubName, TakesQuantAndRevisionInEitherOrder) {
  for (const char* text : {"owner/model-1.5B:Q4_0@refs/pr/1", "owner/model-1.5B@refs/pr/1:Q4_0"}) {
    const HubName name = parseHubName(text).value_or(HubName{});
    EXPECT_EQ(name.repo, "owner/model-1.5B");
    EXPECT_EQ(name.quant, "Q4_0");
    EXPECT_EQ(name.revision, "refs/pr/1");
  }
  EXPECT_EQ(parseHubName("gpt2").value_or(HubName{}).repo, "gpt2");
}

TEST(HubName, RejectsWhatCanOnlyBeAPath) {
  for (const char* text : {"./model", "../a", "/a", "~/a", "a/b/c", "a/", "a b", "model.gguf", "a/m.safetensors",
                           "a--b", "a/b:", "a/b@", "a/b@../../x", "a/b@/x", "https://example.invalid/a/b"}) {
    EXPECT_FALSE(parseHubName(text)) << text;
  }
}

TEST(HubSelection, TakesOnlyWhatTextToVideoNeedsOfMiniMaxH3) {
  const std::vector<std::string> needed = {"modular_model_index.json",
                                           "audio_scheduler/scheduler_config.json",
                                           "scheduler/scheduler_config.json",
                                           "tokenizer/tokenizer.json",
                                           "audio_vae/diffusion_pytorch_model.safetensors",
                                           "text_encoder/model-00001-of-00014.safetensors",
                                           "transformer/config.json",
                                           "vae/config.json"};
  std::set<std::string> files = {"README.md", "transformer_ref/config.json", "FL2VA/transformer/config.json",
                                 "vae/weights.bin", "processor/vocab.json"};
  files.insert(needed.begin(), needed.end());
  EXPECT_EQ(select("", files).files, needed);
  files.erase("audio_vae/diffusion_pytorch_model.safetensors");
  files.erase("vae/weights.bin");
  EXPECT_THAT([&] { select("", files); }, failsWith(ErrorKind::kUnsupported, "holds no model"));
}

TEST(HubSelection, MatchesAQuantAsAWholeWordInAnyCase) {
  const std::set<std::string> files = {"m-BF16.gguf",     "m-UD-Q6_K.gguf",  "m-Q6_K.gguf",    "m-Q6_K_L.gguf",
                                       "m.long.f16.gguf", "mmproj-F16.gguf", "m-Q4_0_4_4.gguf"};
  EXPECT_EQ(select("q6_k", files).gguf, "m-Q6_K.gguf");
  EXPECT_EQ(select("UD-Q6_K", files).gguf, "m-UD-Q6_K.gguf");
  EXPECT_EQ(select("F16", files).gguf, "m.long.f16.gguf");
  EXPECT_EQ(select("m-BF16.gguf", files).gguf, "m-BF16.gguf");
  EXPECT_THAT([&] { select("Q4_0", files); }, failsWith(ErrorKind::kNotFound, "no Q4_0", "m-Q6_K_L.gguf"));
}

TEST(HubSelection, TakesEveryPartOfASplitGguf) {
  std::set<std::string> files = {"Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf", "m-Q4_0.gguf"};
  EXPECT_THAT(select("Q8_0", files).files, ElementsAre("Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"));
  files.erase("Q8_0/m-00002-of-00002.gguf");
  EXPECT_THAT([&] { select("Q8_0", files); }, failsWith(ErrorKind::kNotFound, "m-00002-of-00002.gguf"));
}

TEST(HubSelection, ChoosesWithoutAQuant) {
  EXPECT_EQ(select("", {"config.json", "m-F16.gguf", "m-Q2_K.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"}).gguf,
            "m-Q4_K_M.gguf");
  EXPECT_EQ(select("", {"imatrix.gguf", "mmproj-Q8_0.gguf", "model.gguf"}).gguf, "model.gguf");
  EXPECT_EQ(select("", {"config.json", "model.safetensors", "m-Q4_K_M.gguf"}).gguf, "");
  EXPECT_THAT([] { select("", {"a.gguf", "b.gguf"}); }, failsWith(ErrorKind::kInvalidInput, "owner/model:a.gguf"));
}

TEST(HubSelection, TakesTheProjectorThatGoesWithTheModel) {
  EXPECT_THAT(
      select("", {"m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"}).files,
      ElementsAre("m-Q4_0.gguf", "mmproj-F16.gguf"));
  const std::set<std::string> several = {"VL-2B-Q4_0.gguf", "VL-4B-UD-Q6_K.gguf",    "VL-4B.mmproj-f16.gguf",
                                         "text-Q8_0.gguf",  "mmproj-VL-2B-F16.gguf", "mmproj-VL-2B-Q8_0.gguf"};
  EXPECT_THAT(select("Q4_0", several).files, ElementsAre("VL-2B-Q4_0.gguf", "mmproj-VL-2B-Q8_0.gguf"));
  EXPECT_THAT(select("Q6_K", several).files, ElementsAre("VL-4B-UD-Q6_K.gguf", "VL-4B.mmproj-f16.gguf"));
  EXPECT_THAT(select("Q8_0", several).files, ElementsAre("text-Q8_0.gguf"));
  EXPECT_THAT(select("Q4_0", {"a-Q4_0.gguf", "B-Q8_0.GGUF", "mmproj-F16.gguf"}).files, ElementsAre("a-Q4_0.gguf"));
  EXPECT_THAT(select("", {"a-Q4_0.gguf", "Imatrix.gguf", "mmproj-F16.gguf"}).files,
              ElementsAre("a-Q4_0.gguf", "mmproj-F16.gguf"));
  EXPECT_THAT([] { selectFiles({.repo = "a/b", .encoders = true}, {"m.gguf"}); },
              failsWith(ErrorKind::kNotFound, "no mmproj"));
}

TEST(HubSelection, TakesAnAdapterWhereThereIsNoWholeModel) {
  std::set<std::string> files = {"adapter_config.json", "adapter_model.safetensors", "config.json", "tokenizer.json"};
  EXPECT_THAT(selectFiles({"a/b"}, files).files, ElementsAre("adapter_config.json", "adapter_model.safetensors"));
  files.insert("model.safetensors");
  EXPECT_THAT(selectFiles({"a/b"}, files).files, ElementsAre("config.json", "tokenizer.json", "model.safetensors"));
}

TEST(HubSelection, TakesTheSettingsOfAQuantisedModel) {
  EXPECT_THAT(selectFiles({"a/b"}, {"config.json", "hf_quant_config.json", "model.safetensors", "recipe.yaml"}).files,
              ElementsAre("config.json", "hf_quant_config.json", "model.safetensors"));
}

TEST(HubSelection, RefusesARepositoryWithNothingToLoad) {
  EXPECT_THAT(
      [] {
        select("", {"config.json", "pytorch_model.bin"});
      },
      failsWith(ErrorKind::kUnsupported, "pickle", "pytorch_model.bin", "safetensors"));
  EXPECT_THAT(
      [] {
        select("", {"config.json", "model.onnx", "training_args.bin"});
      },
      failsWith(ErrorKind::kUnsupported, "holds no model"));
  EXPECT_THAT(
      [] {
        select("Q4_0", {"config.json", "model.safetensors"});
      },
      failsWith(ErrorKind::kNotFound, "Leave out :Q4_0"));
}

}  // namespace
}  // namespace reprise
