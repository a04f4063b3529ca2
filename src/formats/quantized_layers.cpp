#include "formats/quantized_layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/file_checks.h"
#include "formats/packed_tensor.h"

namespace reprise {
namespace {

using Extents = std::vector<int64_t>;

constexpr std::string_view kFp8Type = "F8_E4M3";
constexpr auto kMakerNames = std::to_array<std::string_view>({"AWQ", "GPTQ", "compressed-tensors", "ModelOpt", ""});
constexpr auto kPartTypes = std::to_array<std::pair<std::string_view, uint64_t>>(
    {{"F32", 4}, {"F16", 2}, {"BF16", 2}, {kFp8Type, 1}, {"I64", 8}, {"I32", 4}, {"I8", 1}, {"U8", 1}});

// One of a layer's tensors. Its bytes fit its shape, and it has some.
struct LayerPart {
  const Tensor& tensor;
  std::string_view type;

  const std::byte* data() const { return tensor.bytes.data(); }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail(ErrorKind::kUnsupported,
         "tensor {} in {} is {} of the shape [{}], but should be {}. Check that the weights and their quantisation "
         "settings belong together, or use the unquantised model.",
         printable(tensor.name), tensor.file->path().string(), printable(type), fmt::join(tensor.shape, ", "), wanted);
  }

  const LayerPart& require(std::string_view wanted, const Extents& shape) const {
    if (type != wanted || tensor.shape != shape) refuse(fmt::format("{} of [{}]", wanted, fmt::join(shape, ", ")));
    return *this;
  }

  std::pair<int64_t, int64_t> extents() const {
    if (tensor.shape.size() != 2) refuse("a matrix");
    return {tensor.shape[0], tensor.shape[1]};
  }

  ScaleGrid scales(int64_t rowStride, int64_t colStride) const {
    if (type == kFp8Type) return {data(), std::nullopt, rowStride, colStride};
    if (type != infoOf(tensor.type).name) refuse("F32, F16, BF16 or FP8");
    return {data(), tensor.type, rowStride, colStride};
  }

  float scalar() const {
    if (std::ranges::any_of(tensor.shape, [](int64_t extent) { return extent != 1; })) refuse("one number");
    return scales(0, 0).at(0, 0);
  }

  // Fields that run along the tensor's second axis, or down its first, from word to word.
  PackedFields across(int bits, bool alongRows) const {
    const int64_t lines = tensor.shape.empty() ? 1 : tensor.shape[0];
    return {.data = data(), .bits = bits, .alongRows = alongRows, .lineStride = std::ssize(tensor.bytes) / lines};
  }
  PackedFields down(int bits, bool alongRows) const {
    const int wordBytes = type == "I32" ? 4 : 1;
    return {data(), bits, alongRows, wordBytes, extents().second * wordBytes, wordBytes};
  }
};

// Gathers one layer's parts.
class LayerReader {
 public:
  LayerReader(const QuantizationSettings& settings, const Safetensors& stored, std::string layer)
      : settings_(settings), stored_(stored), layer_(std::move(layer)) {}

  Tensor read(std::string_view suffix) {
    const LayerPart codes = need(suffix);
    if (suffix == "qweight") {
      readQweight(codes);
    } else {
      suffix == "weight" ? readBytes(codes) : readPacked(codes);
      readScaling();
    }
    packed_.recipe += fmt::format(" by {}x{}{}", packed_.blockRows, packed_.groupSize,
                                  packed_.zerosAreOneLess ? ", zeros one less" : "");
    return tensorOf(std::move(packed_), kMakerNames[static_cast<size_t>(settings_.maker)], layer_ + "weight",
                    codes.tensor.bytes);
  }

 private:
  bool madeBy(QuantizationSettings::Maker maker) const { return settings_.maker == maker; }

  std::optional<LayerPart> find(std::string_view suffix) {
    const std::string name = layer_ + std::string(suffix);
    const auto plain = stored_.tensors.find(name);
    const auto other = stored_.others.find(name);
    const bool isPlain = plain != stored_.tensors.end();
    if (!isPlain && other == stored_.others.end()) return std::nullopt;
    const LayerPart part = isPlain ? LayerPart{plain->second, infoOf(plain->second.type).name}
                                   : LayerPart{other->second, stored_.unreadable.at(name)};
    const auto* const known = std::ranges::find(kPartTypes, part.type, &decltype(kPartTypes)::value_type::first);
    if (known == kPartTypes.end()) part.refuse("of integers, E4M3 or a wider float");
    const std::optional<uint64_t> asFloats = checkedTensorBytes(DType::kF32, part.tensor.shape);
    if (!asFloats || *asFloats / sizeof(float) * known->second != part.tensor.bytes.size()) {
      failDamaged(part.tensor.file->path(),
                  fmt::format("the shape of tensor {} does not fit its bytes", printable(name)));
    }
    if (std::ranges::count(packed_.files, part.tensor.file) == 0) {
      packed_.files.push_back(part.tensor.file);
      packed_.recipe += " with " + part.tensor.file->identity();
    }
    return part;
  }

  LayerPart need(std::string_view suffix) {
    if (const std::optional<LayerPart> part = find(suffix)) return *part;
    fail(ErrorKind::kInvalidInput, "{} has a quantised layer without its tensor {}{}. Download or export it again.",
         packed_.files.front()->path().string(), printable(layer_), suffix);
  }

  // The size of the `count` blocks that cover `extent`, by the settings where the last may be short.
  int64_t blockSizeOf(int64_t extent, int64_t count, const LayerPart& scales) const {
    if (count == 1) return extent;
    const bool even = extent % count == 0;
    if (even && (count == extent || settings_.blockSizes.contains(extent / count))) return extent / count;
    for (const int64_t size : settings_.blockSizes) {
      if (ceilDiv(extent, size) == count) return size;
    }
    if (!even) scales.refuse(fmt::format("the scales of a matrix of [{}, {}]", packed_.rows, packed_.cols));
    return extent / count;
  }

  void readGroups(std::string_view indexSuffix, const LayerPart& scales) {
    const std::optional<LayerPart> index = find(indexSuffix);
    if (index) {
      if (packed_.cols > INT32_MAX) index->refuse("shorter");
      packed_.groupIndex = index->require("I32", {packed_.cols}).data();
      // compressed-tensors leaves an index that it never filled at -1.
      if (packed_.groupOf(0) == -1) packed_.groupIndex = nullptr;
    }
    if (packed_.groupIndex == nullptr) {
      packed_.groupSize = blockSizeOf(packed_.cols, packed_.groups, scales);
      return;
    }
    for (int64_t col = 0; col < packed_.cols; ++col) {
      if (const int64_t group = packed_.groupOf(col); group >= 0 && group < packed_.groups) continue;
      index->refuse(fmt::format("a list of groups from 0 to {}", packed_.groups - 1));
    }
  }

  // AWQ and GPTQ store everything transposed. AWQ packs outputs into a word, and GPTQ inputs.
  void readQweight(const LayerPart& codes) {
    const LayerPart scales = need("scales");
    const LayerPart zeros = need("qzeros");
    std::tie(packed_.groups, packed_.rows) = scales.extents();
    packed_.scales = scales.scales(1, packed_.rows);
    const int64_t lines = codes.extents().first;
    int64_t bits = 4;
    if (madeBy(QuantizationSettings::Maker::kAwq)) {
      if (packed_.rows % 8 != 0) scales.refuse("a multiple of 8 wide");
      packed_.cols = lines;
      packed_.codes = codes.require("I32", {lines, packed_.rows / 8}).across(4, true);
      packed_.codes.evensFirst = true;
    } else {
      const std::optional<LayerPart> index = find("g_idx");
      // The zeros of a layer with few outputs do not fill a word, so the longer axis tells the bits.
      const bool byInputs = index && index->tensor.shape.size() == 1 && index->tensor.shape[0] > packed_.rows;
      bits = byInputs ? 32 * lines / index->tensor.shape[0] : 32 * zeros.extents().second / packed_.rows;
      if (bits != 2 && bits != 3 && bits != 4 && bits != 8) codes.refuse("packed at 2, 3, 4 or 8 bits");
      packed_.cols = 32 * lines / bits;
      packed_.codes = codes.require("I32", {lines, packed_.rows}).down(static_cast<int>(bits), false);
      packed_.zerosAreOneLess = settings_.zerosAreOneLess;
    }
    zeros.require("I32", {packed_.groups, ceilDiv(packed_.rows * bits, 32)});
    packed_.zeros = zeros.across(packed_.codes.bits, true);
    packed_.zeros->evensFirst = packed_.codes.evensFirst;
    readGroups("g_idx", scales);
  }

  void readNvfp4(const LayerPart& codes) {
    const LayerPart scales = need("weight_scale");
    if (scales.type != kFp8Type) scales.refuse("FP8, as in NVFP4. MXFP4 is not supported");
    packed_.coding = PackedTensor::Coding::kFp4;
    packed_.cols *= 2;
    packed_.codes = codes.across(4, false);
    packed_.factor = madeBy(QuantizationSettings::Maker::kModelOpt) ? need("weight_scale_2").scalar()
                                                                    : 1 / need("weight_global_scale").scalar();
  }

  // A weight under its own name: FP8, INT8, or ModelOpt's two forms of four bits.
  void readBytes(const LayerPart& codes) {
    std::tie(packed_.rows, packed_.cols) = codes.extents();
    packed_.codes = codes.across(8, false);
    if (codes.type == kFp8Type) {
      packed_.coding = PackedTensor::Coding::kFp8;
      return;
    }
    if (codes.type != "I8") {
      if (codes.type != "U8" || !madeBy(QuantizationSettings::Maker::kModelOpt)) codes.refuse("I8 or F8_E4M3");
      if (need("weight_scale").type == kFp8Type) return readNvfp4(codes);
      packed_.rows *= 2;
      packed_.codes = codes.down(4, true);
    }
    packed_.codes.twosComplement = true;
  }

  void readPacked(const LayerPart& codes) {
    std::tie(packed_.rows, packed_.cols) = codes.extents();
    if (codes.type == "U8") return readNvfp4(codes);
    const LayerPart shape = need("weight_shape");
    const bool wide = shape.type == "I64";
    const IntegerList sizes{wide ? sizeof(int64_t) : sizeof(int32_t),
                            shape.require(wide ? "I64" : "I32", {2}).tensor.bytes};
    const int64_t bits = sizes[1] > 0 ? 32 * packed_.cols / sizes[1] : 0;
    if (bits < 2 || bits > 8) codes.refuse(fmt::format("rows of {} weights, packed at 2 to 8 bits", sizes[1]));
    packed_.cols = sizes[1];
    codes.require("I32", {sizes[0], ceilDiv(packed_.cols * bits, 32)});
    packed_.codes = codes.across(static_cast<int>(bits), false);
  }

  // One scale for the tensor, for each row, or for each block. Despite its name, weight_scale_inv multiplies too.
  void readScaling() {
    const std::optional<LayerPart> inverse = find("weight_scale_inv");
    const LayerPart scales = inverse ? *inverse : need("weight_scale");
    Extents grid = scales.tensor.shape;
    if (grid.size() == 4 && grid[1] == 1 && grid[3] == 1) grid = {grid[0], grid[2]};
    if (grid.size() > 2 || (grid.size() == 1 && grid[0] != 1 && grid[0] != packed_.rows)) {
      scales.refuse("one scale for the tensor, each row or each block");
    }
    grid.resize(2, 1);
    packed_.groups = grid[1];
    packed_.scales = scales.scales(grid[1], 1);
    packed_.blockRows = blockSizeOf(packed_.rows, grid[0], scales);
    readGroups("weight_g_idx", scales);
    if (const std::optional<LayerPart> columns = find("pre_quant_scale")) {
      packed_.columnScales = columns->require(columns->type, {packed_.cols}).scales(0, 1);
    }
    if (packed_.coding != PackedTensor::Coding::kInteger) return;
    const std::optional<LayerPart> zeros = find("weight_zero_point");
    if (!zeros) return;
    if (zeros->type == "I32") {
      const int bits = packed_.codes.bits;
      packed_.zeros = zeros->require("I32", {ceilDiv(grid[0] * bits, 32), grid[1]}).down(bits, true);
    } else {
      packed_.zeros = zeros->require("I8", scales.tensor.shape).across(8, false);
      packed_.zeros->twosComplement = true;
    }
  }

  const QuantizationSettings& settings_;
  const Safetensors& stored_;
  std::string layer_;  // with its dot
  PackedTensor packed_;
};

[[noreturn]] void refuseQuantizedTensor(const Tensor& tensor, std::string_view what) {
  fail(ErrorKind::kUnsupported, "tensor {} in {} {}, which is not supported. Use the unquantised model, or a GGUF.",
       printable(tensor.name), tensor.file->path().string(), what);
}

// To pass over these would give wrong answers with no error.
void refuseUnappliedScales(const TensorMap& tensors) {
  constexpr std::string_view kColumns = "pre_quant_scale";
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(".act.scales")) refuseQuantizedTensor(tensor, "scales an activation function");
    if (!name.ends_with(kColumns)) continue;
    const auto weight = tensors.find(name.substr(0, name.size() - kColumns.size()) + "weight");
    if (weight != tensors.end()) refuseQuantizedTensor(tensor, "scales the input of an unquantised layer");
  }
}

}  // namespace

void joinQuantizedLayers(const QuantizationSettings& settings, Safetensors& stored) {
  refuseUnappliedScales(stored.tensors);
  TensorMap joined;
  // Reading the zero points and groups brings in pages, which for a large model would add up.
  constexpr size_t kLayersBetweenReleases = 16;
  std::set<std::shared_ptr<const MappedFile>> touched;
  const auto release = [&] {
    for (const auto& file : std::exchange(touched, {})) file->release();
  };
  for (const auto& [name, tensor] : stored.others) {
    if (tensor.shape.size() == 3 && name.find("experts") != std::string::npos) {
      refuseQuantizedTensor(tensor, "holds quantised experts in one stack");
    }
    const size_t dot = name.rfind('.') + 1;
    const std::string_view suffix = std::string_view(name).substr(dot);
    if (suffix != "weight" && suffix != "qweight" && suffix != "weight_packed") continue;
    Tensor weight = LayerReader(settings, stored, name.substr(0, dot)).read(suffix);
    touched.insert(weight.packing->files.begin(), weight.packing->files.end());
    joined.emplace(name.substr(0, dot) + "weight", std::move(weight));
    if (joined.size() % kLayersBetweenReleases == 0) release();
  }
  release();
  joined.merge(stored.tensors);
  stored.tensors = std::move(joined);
}

}  // namespace reprise
