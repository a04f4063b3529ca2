#include "models/gguf_export.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "formats/checkpoint.h"
#include "formats/gguf_writer.h"
#include "models/family.h"
#include "models/generation_defaults.h"
#include "models/gguf_config.h"
#include "text/chat_template.h"
#include "text/gguf_vocabulary.h"
#include "text/tokenizer.h"

namespace reprise {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr uint32_t kQuantizationVersion = 2;

DType exportType(const UsedTensor& tensor, Precision precision) {
  // llama.cpp's element-wise ops take only F32.
  if (tensor.role == WeightRole::kExact) return DType::kF32;
  const DType type = chooseType(tensor.parts.front(), tensor.role, precision);
  const auto agrees = [&](const Matrix& part) { return chooseType(part, tensor.role, precision) == type; };
  return std::ranges::all_of(tensor.parts, agrees) ? type : DType::kF32;
}

uint64_t bytesOf(const GgufTensorInfo& tensor) {
  int64_t elements = 1;
  for (const int64_t size : tensor.shape) elements *= size;
  return storedBytes(tensor.type, elements);
}

// general.file_type is a label for people, with a numbering of its own. A GGUF whose matrices stay keeps its label.
void labelFileType(const std::vector<UsedTensor>& tensors, Precision precision, GgufMetadata& metadata) {
  constexpr std::string_view kKey = "general.file_type";
  constexpr auto kLabels = std::to_array<std::pair<DType, uint32_t>>(
      {{DType::kF32, 0}, {DType::kF16, 1}, {DType::kQ40, 2}, {DType::kQ80, 7}, {DType::kBf16, 32}});
  const UsedTensor& first = *std::ranges::find(tensors, WeightRole::kMatrix, &UsedTensor::role);
  const DType type = exportType(first, precision);
  if (metadata.contains(kKey) && type == first.parts.front().type()) return;
  for (const auto& [labelled, label] : kLabels) {
    if (labelled == type) metadata.setUint32(kKey, label);
  }
}

void describeText(const Checkpoint& checkpoint, const Config& config, GgufMetadata& metadata) {
  const Tokenizer tokenizer = Tokenizer::load(checkpoint);
  writeGgufVocabulary(tokenizer, config.vocabulary, metadata);
  if (const std::optional<ChatTemplate> chat = ChatTemplate::load(checkpoint, tokenizer)) {
    if (!chat->source().empty()) metadata.setString("tokenizer.chat_template", chat->source());
    if (!chat->toolUseSource().empty()) {
      metadata.setString("tokenizer.chat_template.tool_use", chat->toolUseSource());
      metadata.setStrings("tokenizer.chat_templates", std::array<std::string_view, 1>{"tool_use"});
    }
  }
  writeEndTokens(readEndTokens(checkpoint, config.vocabulary), metadata);
  writeSamplingDefaults(readSamplingDefaults(checkpoint), metadata);
}

// The result borrows `values`.
UsedTensor vectorTensor(std::string_view name, const std::vector<float>& values) {
  const Tensor tensor{std::string(name), DType::kF32, {std::ssize(values)}, std::as_bytes(std::span(values))};
  return {tensor.name, tensor.shape, {Matrix(tensor)}, WeightRole::kExact};
}

// The tensors borrow the result.
std::vector<std::vector<float>> foldOffsets(std::vector<UsedTensor>& tensors) {
  std::vector<std::vector<float>> folded;
  folded.reserve(tensors.size());
  for (UsedTensor& tensor : tensors) {
    if (tensor.offset == 0) continue;
    std::vector<float>& values = folded.emplace_back(tensor.parts.front().readAll());
    for (float& value : values) value += tensor.offset;
    tensor = vectorTensor(tensor.name, values);
  }
  return folded;
}

// Converts a chunk of rows at a time, on all cores.
class RowConverter {
 public:
  RowConverter() : pool_(usableCores()), scratch_(pool_.size()) {}

  template <class Sink>
  void convert(const Matrix& matrix, DType type, const Sink& sink) {
    const size_t rowBytes = storedBytes(type, matrix.cols());
    const auto chunkRows = static_cast<int64_t>(std::max<size_t>(kChunkBytes / rowBytes, 1));
    // The threads must not throw, so they get all their memory here.
    for (Matrix::RowScratch& scratch : scratch_) {
      scratch.values.reserve(matrix.cols());
      scratch.bytes.reserve(rowBytes);
    }
    for (int64_t first = 0; first < matrix.rows(); first += chunkRows) {
      const int64_t count = std::min(chunkRows, matrix.rows() - first);
      chunk_.resize(count * rowBytes);
      pool_.run([&](int thread) {
        for (int64_t row = count * thread / pool_.size(); row < count * (thread + 1) / pool_.size(); ++row) {
          std::memcpy(&chunk_[row * rowBytes], matrix.rowAs(type, first + row, scratch_[thread]), rowBytes);
        }
      });
      sink(chunk_);
    }
  }

 private:
  ThreadPool pool_;
  std::vector<Matrix::RowScratch> scratch_;
  std::vector<std::byte> chunk_;
};

uint64_t writeTensors(const std::filesystem::path& path, const GgufMetadata& metadata,
                      const std::vector<UsedTensor>& tensors, Precision precision, const LoadProgress& progress) {
  std::vector<GgufTensorInfo> infos;
  uint64_t total = 0;
  for (const UsedTensor& tensor : tensors) {
    infos.push_back({tensor.name, exportType(tensor, precision), tensor.shape});
    total += bytesOf(infos.back());
  }
  GgufWriter writer(path, metadata, infos);
  uint64_t done = 0;
  const auto write = [&](std::span<const std::byte> bytes) {
    writer.write(bytes);
    done += bytes.size();
    if (progress) progress(done, total);
  };
  RowConverter converter;
  for (size_t index = 0; index < tensors.size(); ++index) {
    for (const Matrix& part : tensors[index].parts) converter.convert(part, infos[index].type, write);
    if (const auto& file = tensors[index].parts.front().tensor().file) file->release();
  }
  return writer.commit();
}

}  // namespace

uint64_t exportGguf(const Checkpoint& checkpoint, Precision precision, const std::filesystem::path& path,
                    const LoadProgress& progress) {
  Assembly assembly = assemble(checkpoint, precision);
  const Config& config = assembly.config;
  std::vector<UsedTensor>& tensors = assembly.tensors;
  if (!config.family->gguf.exports) {
    fail(ErrorKind::kUnsupported,
         "a model of the {} family cannot be written as a GGUF. Run it as it is with --weights, or convert it with "
         "llama.cpp.",
         config.family->name);
  }
  GgufMetadata metadata = checkpoint.gguf.value_or(GgufMetadata());
  std::vector<float> ropeDivisors;
  if (!checkpoint.gguf) {
    ropeDivisors = writeGgufConfig(config, metadata);
    describeText(checkpoint, config, metadata);
  } else if (checkpoint.tensors.contains(kRopeDivisorsTensor)) {
    ropeDivisors = Matrix(checkpoint.tensor(kRopeDivisorsTensor)).readAll();
  }
  const std::vector<std::vector<float>> gains = foldOffsets(tensors);
  if (!ropeDivisors.empty()) tensors.push_back(vectorTensor(kRopeDivisorsTensor, ropeDivisors));
  metadata.setUint32("general.quantization_version", kQuantizationVersion);
  labelFileType(tensors, precision, metadata);
  return writeTensors(path, metadata, tensors, precision, progress);
}

}  // namespace reprise
