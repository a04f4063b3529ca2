#include "fuzz/targets.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "api/generator.h"
#include "api/opened_model.h"
#include "base/files.h"
#include "base/unaligned.h"
#include "cache/disk_entry.h"
#include "cli/batch_input.h"
#include "cli/json_lines.h"
#include "formats/checkpoint.h"
#include "formats/matrix.h"
#include "formats/model_bytes.h"
#include "models/model.h"
#include "reprise/pipeline.h"
#include "server/audio/form.h"
#include "server/service.h"
#include "support/temp_dir.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"
#include "text/tools/call_reader.h"

namespace reprise::testing {
namespace {

using Seeds = std::vector<std::string>;

constexpr const char* kSampleText = "<s>Héllo  wörld 123, it's 世界 😀\n\n<|im_end|>";

// A new file each time, since writing over one waits for the disk.
std::filesystem::path scratchFile(const char* name, std::string_view content) {
  static const TempDir kFolder;
  std::filesystem::remove(kFolder.path() / name);
  return kFolder.write(name, content);
}

std::string fixtureBytes(const std::string& name) { return readFile(REPRISE_FIXTURES "/" + name, 1 << 20); }

// Where an input has several parts, a zero byte ends each.
std::string_view takePart(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

void require(bool promise, const char* what) {
  if (!promise) throw std::logic_error(what);
}

// The config, the header and the data, so that a header may change its length. Without a header, the data is the file.
Seeds safetensorsSeeds() {
  Seeds seeds;
  for (const char* name : {"awq_experts", "gptq_mixed", "compressed_zero_points", "compressed_act_order",
                           "compressed_nvfp4", "modelopt_int4_awq", "modelopt_fp8_blocks", "fp8_experts"}) {
    const std::string config = fixtureBytes(fmt::format("quantized/{}/config.json", name)) + '\0';
    const std::string file = fixtureBytes(fmt::format("quantized/{}/model.safetensors", name));
    const auto length = loadUnaligned<uint64_t>(file.data());
    seeds.push_back(config + file.substr(sizeof length, length) + '\0' + file.substr(sizeof length + length));
    if (seeds.size() == 1) seeds.push_back(config + '\0' + file);
  }
  return seeds;
}

void openAndRead(const Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const Matrix matrix(tensor);
    if (matrix.rows() > 0) matrix.sliceRows(matrix.rows() - 1, 1).readAll();
  }
  buildModel(checkpoint, Precision::kStored);
}

void parseSafetensors(std::string_view input) {
  scratchFile("model/config.json", takePart(input));
  const std::string_view header = takePart(input);
  const std::string file = (header.empty() ? "" : sized(header)) + std::string(input);
  openAndRead(openCheckpoint(scratchFile("model/model.safetensors", file)));
}

Seeds ggufSeeds() {
  return {fixtureBytes("models/reference/granitemoehybrid/attention_only.gguf"),
          fixtureBytes("models/reference/nemotron_h/experts_latent.gguf"),
          fixtureBytes("models/reference/gemma3/softcap.gguf"), fixtureBytes("vision/qwen3_5/gguf/tiny-F16.gguf")};
}

void useTokenizer(const Tokenizer& tokenizer) {
  for (const int32_t id : tokenizer.encode(kSampleText, {}, Bos::kIfWanted)) {
    require(id >= 0 && id < tokenizer.size(), "an id is outside the vocabulary");
  }
}

void parseGguf(std::string_view input) {
  const Checkpoint checkpoint = openCheckpoint(scratchFile("model.gguf", input));
  openAndRead(checkpoint);
  const Tokenizer tokenizer = Tokenizer::load(checkpoint);
  useTokenizer(tokenizer);
  ChatTemplate::load(checkpoint, tokenizer);
}

Seeds tokenizerSeeds() {
  Seeds seeds;
  for (const char* name : {"added_options", "gemma", "llama2", "llama3", "mistral_metaspace", "split_behaviors"}) {
    seeds.push_back(fixtureBytes(fmt::format("tokenizers/{}/tokenizer_config.json", name)) + '\0' +
                    fixtureBytes(fmt::format("tokenizers/{}/tokenizer.json", name)));
  }
  return seeds;
}

void parseTokenizer(std::string_view input) {
  scratchFile("tokenizer/tokenizer_config.json", takePart(input));
  const std::filesystem::path folder = scratchFile("tokenizer/tokenizer.json", input).parent_path();
  useTokenizer(Tokenizer::load({.path = folder, .folder = folder}));
}

const Json& jinjaFixture() {
  static const Json kFixture = readJsonFile(REPRISE_FIXTURES "/templates/language.json");
  return kFixture;
}

Seeds jinjaSeeds() {
  Seeds seeds;
  for (const Json& example : jinjaFixture().at("cases")) {
    if (example.at("expected").is_string()) seeds.push_back(example.at("template"));
  }
  return seeds;
}

void parseJinja(std::string_view input) {
  const Json messages = Json::parse(R"([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}])");
  const ChatTemplate chat({.standard = std::string(input)}, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  const RenderedChat rendered = chat.render(messages, {.variables = &jinjaFixture().at("variables")});
  for (const ByteRange& range : rendered.plain) require(range.end <= rendered.text.size(), "a range passes the text");
}

// The route, then the body.
Seeds requestSeeds() {
  const std::string schema = R"({"type": "object", "properties": {"city": {"type": "string", "pattern": "^[A-Z]a+$"},
      "days": {"type": "integer", "minimum": 1, "maximum": 9}}, "required": ["city"]})";
  const auto post = [](std::string path, const std::string& body) { return std::move(path) + '\0' + body; };
  return {post("/v1/chat/completions", R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
          "max_tokens": 2, "n": 2, "stop": ["a"], "logit_bias": {"5": 1.5}, "logprobs": true, "top_logprobs": 2,
          "temperature": 0.5, "top_p": 0.9, "seed": 1, "stream": true,
          "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": )" +
                                           schema + "}}}"),
          post("/v1/chat/completions", R"({"max_tokens": 1, "messages": [{"role": "user", "content": "Hi"},
          {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]},
          {"role": "tool", "tool_call_id": "1", "content": "Rain"}], "tool_choice": "required",
          "tools": [{"type": "function", "function": {"name": "f", "parameters": )" +
                                           schema + "}}]}"),
          post("/v1/completions", R"({"prompt": [[5, 6], [7]], "echo": true, "logprobs": 1, "max_tokens": 1})"),
          post("/v1/responses", R"({"instructions": "Be brief", "max_output_tokens": 1, "input": [{"role": "user",
          "content": "Hi"}, {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
          {"type": "function_call_output", "call_id": "1", "output": "Rain"}]})"),
          post("/v1/messages", R"({"max_tokens": 1, "system": [{"type": "text", "text": "Be brief"}], "messages": [
          {"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"type": "tool_use", "id": "1",
          "name": "f", "input": {}}]}, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1",
          "content": "Rain"}]}], "tools": [{"name": "f", "input_schema": )" +
                                   schema + "}]}"),
          post("/tokenize", R"({"prompt": "Hi", "add_special_tokens": true})"),
          post("/detokenize", R"({"tokens": [5, 6, 299]})")};
}

std::unique_ptr<Generator> tinyGenerator() {
  RuntimeConfig config;
  config.model = REPRISE_FIXTURES "/models/llama";
  config.threads = 1;
  const std::unique_ptr<Backend> backend = makeBackend(config);
  OpenedModel model = openModel(config);
  const MemoryPlan plan = planMemory(model, *backend, config);
  return std::make_unique<Generator>(std::move(model), *backend, config, plan);
}

// Dropping the outcome cancels its answer.
void parseRequest(std::string_view input) {
  static const std::unique_ptr<Generator> kGenerator = tinyGenerator();
  static const server::Service kService{.writer = kGenerator.get(), .modelName = "tiny"};
  const std::string path(takePart(input));
  const auto route = std::ranges::find(server::apiRoutes(), path, &server::Route::path);
  if (route == server::apiRoutes().end()) throw Error(ErrorKind::kNotFound, "no such route");
  route->handle(kService, {.method = "POST", .path = path, .body = std::string(input)}, [] {});
}

// The content type, then the body.
Seeds multipartSeeds() {
  const std::string body =
      "--edge\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\ntiny\r\n"
      "--edge\r\nContent-Disposition: form-data; name=\"include[]\"\r\n\r\nlogprobs\r\n"
      "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\nContent-Type: audio/wav\r\n\r\n"
      "RIFF\r\n--edge--\r\n";
  return {std::string("multipart/form-data; boundary=edge") + '\0' + body,
          std::string("multipart/form-data; charset=utf-8; boundary=\"edge\"") + '\0' + body};
}

void parseMultipart(std::string_view input) {
  server::HttpRequest request{.headers = {{"content-type", std::string(takePart(input))}}};
  request.body = input;
  const server::Form form(request);
  require(input.find(form.file("file").value_or("")) != std::string_view::npos, "a file is no part of the body");
  form.text("model");
  form.all("include");
}

// The format's number in a byte, then the answer.
Seeds toolCallSeeds() {
  constexpr std::array kArguments = {
      R"("city": "Oslo \"é\"", "days": [2, {"a": null}]})", R"(city='Oslo', days=[2, True, None]))",
      R"(city:<|"|>Oslo<|"|>,days:[2,{a:true}]})",
      "<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>"};
  Seeds seeds;
  for (const CallFormat& format : familyCallFormats()) {
    seeds.push_back(static_cast<char>(seeds.size()) + format.trigger + format.beforeName + "f" + format.afterName +
                    kArguments[static_cast<size_t>(format.notation)] + format.afterArguments + format.close);
  }
  return seeds;
}

void parseToolCalls(std::string_view input) {
  if (input.empty()) return;
  const CallFormat& format = familyCallFormats()[static_cast<uint8_t>(input.front()) % familyCallFormats().size()];
  CallReader reader(format, {{"f", {{"days", kAnyType}}}}, CallReader::Calls::kAnywhere, "seed");
  StreamChunk chunk;
  for (const char byte : input.substr(1)) reader.push(byte, chunk);
  chunk.finishReason = FinishReason::kEndId;
  reader.finish(chunk);
  if (chunk.toolCalls.empty()) throw Error(ErrorKind::kInvalidInput, "it is all text");
}

// As a document, and as JSON Lines.
Seeds batchSeeds() {
  const std::string chat = R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "H\u00e9"}, )"
                           R"({"type": "image", "image": "a.png"}]}, {"role": "assistant", "tool_calls": [{"id": "1", )"
                           R"("function": {"name": "f", "arguments": {"a": 1}}}]}], "tool_choice": "required", )"
                           R"("tools": [{"name": "f", "parameters": {"type": "object"}}], "stop": ["a"], )"
                           R"("logit_bias": {"5": 1.5}, "guided_decoding": {"choice": ["a", "b"]}})";
  const std::string ids = R"({"prompt_token_ids": [5, 6], "lora_name": "a", "sampling_seed": 1, "cache_salt": 7})";
  return {R"({"batch_size": 2, "temperature": 0.5, "available_lora_weights": {"a": "adapter"}, "requests": [)" + chat +
              ", " + ids + "]}",
          chat + "\r\n\r\n" + ids + "\r\n"};
}

void parseBatch(std::string_view input) {
  for (const cli::BatchEntry& entry : cli::readBatchInput(scratchFile("batch.json", input), {}).entries) {
    require(cli::tryParseJson(entry.messages).is_array(), "the echoed messages are no list");
    if (entry.error) throw Error(*entry.error);
  }
}

Seeds pipelineSeeds() { return {fixtureBytes("../../examples/voice.json")}; }

void parsePipeline(std::string_view input) { pipeline::readPipelineFile(scratchFile("pipeline.json", input)); }

constexpr BlockHash kEntryKey{{1, 2, 3, 4}};
constexpr std::string_view kEntryState = "the state that the entry was written with";

Seeds cacheEntrySeeds() {
  const std::filesystem::path file = scratchFile("entry", "");
  writeDiskEntry(Descriptor(open(file.c_str(), O_WRONLY)), kEntryKey, std::as_bytes(std::span(kEntryState)));
  return {readFile(file, 1024)};
}

void parseCacheEntry(std::string_view input) {
  const Descriptor file(open(scratchFile("entry", input).c_str(), O_RDONLY));
  std::string state(kEntryState.size(), ' ');
  if (!readDiskEntry(file, kEntryKey, std::as_writable_bytes(std::span(state)))) {
    throw Error(ErrorKind::kInvalidInput, "it is damaged");
  }
  require(state == kEntryState, "a damaged entry was believed");
}

constexpr auto kFuzzTargets = std::to_array<FuzzTarget>({{"safetensors", safetensorsSeeds, parseSafetensors},
                                                         {"gguf", ggufSeeds, parseGguf},
                                                         {"tokenizer", tokenizerSeeds, parseTokenizer},
                                                         {"jinja", jinjaSeeds, parseJinja},
                                                         {"requests", requestSeeds, parseRequest},
                                                         {"multipart", multipartSeeds, parseMultipart},
                                                         {"tool_calls", toolCallSeeds, parseToolCalls},
                                                         {"batch", batchSeeds, parseBatch},
                                                         {"pipeline", pipelineSeeds, parsePipeline},
                                                         {"cache_entry", cacheEntrySeeds, parseCacheEntry}});

}  // namespace

bool FuzzTarget::accepts(std::string_view input) const {
  try {
    parse(input);
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return false;
  }
}

std::span<const FuzzTarget> fuzzTargets() { return kFuzzTargets; }

}  // namespace reprise::testing
