#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "backends/cpu/frames.h"
#include "backends/cpu/kv_layout.h"
#include "backends/cpu/panels.h"
#include "program/ops.h"

namespace reprise::cpu {

// 32 activations of one row at 8 bits.
struct InputBlock {
  std::array<int8_t, kSliceColumns> codes;
  float scale;
  // Less the sum of the codes, which turns a product with unsigned weights into one with offset weights.
  int32_t negatedSum;
  std::array<int32_t, 2> negatedHalfSums;
  // What the commonest types' sums of products start from, so that no tile works it out again.
  int32_t signedStart;
  int32_t q40Start;
  std::array<int32_t, 2> q6kStarts;
};

// Up to Kernels::tileRows rows of activations, as [block][row] for quantised weights and as floats for the others.
struct InputTile {
  const InputBlock* blocks = nullptr;
  int blockStride = 0;
  const float* floats = nullptr;
  size_t floatStride = 0;
  int rows = 0;
};

// out[row][channel] = input[row] . weights[channel], for a run of panels. A row of `out` holds them all.
struct MultiplyArgs {
  const std::byte* panels;
  int panelCount;
  int columns;
  InputTile input;
  float* out;
};

// Rows after their adapters' downs. For ups at 8 bits, each panel of a row also fills the first half of a block.
struct ReducedRows {
  float* floats = nullptr;
  InputBlock* blocks = nullptr;
  size_t width = 0;

  ReducedRows from(int row) const { return {floats + row * width, blocks + row * (width / kPanelChannels), width}; }
};

// Adds an adapter's share to the products of up to Kernels::tileRows rows, which lie as in MultiplyArgs::out.
struct AddUpArgs {
  UpMatrix up;
  int firstPanel;
  int panelCount;
  ReducedRows reduced;
  int rows;
  float* products;
};

// A Projection's work after its products, on `count` channels of one row. Absent terms are null.
struct FinishArgs {
  const float* product;
  const float* bias;
  const float* gateProduct;
  const float* gateBias;
  Activation activation;
  const float* residual;
  float* out;
  int count;
};

// Where a split's tiles lie. Only the tiles that some query sees are set.
struct SplitTiles {
  std::array<const std::byte*, kSplitTiles> keys;
  std::array<const std::byte*, kSplitTiles> values;
};

// One query's attention within a split, before it is divided by the sum. Its weighted values follow it in memory.
struct alignas(64) Partial {
  float largest;  // of the scores
  float sum;      // of exp(score - largest)

  float* values() { return reinterpret_cast<float*>(this + 1); }
  // In Partials.
  static constexpr int stride(const KvTile& tile) { return 1 + tile.channels() / 16; }
};

struct Query {
  const float* channels;
  int first;  // the tokens that it sees, counted from the split's start; none where first > last
  int last;
};

struct AttendArgs {
  KvTile tile;
  float scale;
  const SplitTiles* split;
  const SplitTiles* nextSplit;  // whose keys are prefetched
  const Query* queries;
  int queryCount;
  Partial* partials;
};

// An encoder's queries go past the keys in blocks of up to this many.
inline constexpr int kEncoderQueries = 64;

// One head of an EncoderAttentionOp, for one block of queries.
struct EncoderAttendArgs {
  int headDim;
  float scale;
  const float* keys;  // these two are [key][channel]
  const float* values;
  int keyCount;
  const float* queries;  // these two have rows `stride` apart
  float* out;
  size_t stride;
  int queryCount;
  float* scratch;  // 2 * headDim * kEncoderQueries, on a cache line
};

// One token of a ConvOp, from `firstChannel` on.
struct ConvArgs {
  const ConvOp* op;
  const float* const* inputs;  // a row for each tap
  float* out;
  int width;
  int firstChannel;
  int count;
};

// A head's matrix is stored as strips of this many columns, each of which fits the first-level cache.
inline constexpr int kStripColumns = 64;

// One token of a ScanOp, on one strip: S = decay * S + key (x) update, and out = query . S + skip * value.
struct ScanArgs {
  float* strip;  // [keyDim][columns, padded to 16]
  int keyDim;
  int columns;
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float strength;  // update = strength * value, or by the delta rule strength * (value - key . decayed S)
  bool deltaRule;
  float skip;
  float* out;
};

// For one type of weights. The last two are for types that `unpacks` names, and for whole tiles of rows.
struct MatrixKernels {
  void (*multiply)(const MultiplyArgs&);
  void (*unpack)(const std::byte* panels, int panelCount, int columns, std::byte* out) = nullptr;
  void (*multiplyUnpacked)(const MultiplyArgs&) = nullptr;
};

// The kernels of one instruction set. Each is written once, in kernels/, over the traits in isa/.
struct Kernels {
  int tileRows;
  std::array<MatrixKernels, kDTypes.size()> matrix;
  void (*addUp)(const AddUpArgs&);
  void (*quantize)(const float* row, int width, InputBlock* blocks, int blockStride);
  void (*finish)(const FinishArgs&);
  void (*normalize)(const Norm&, const float* in, float* out, int width);
  void (*rotate)(const float* in, const float* angles, int pairs, int headDim, float* out, int width);
  void (*pointwise)(Pointwise, const float* in, const float* factor, float* out, int width);
  // out = a * x + b * y
  void (*blend)(float a, const float* x, float b, const float* y, float* out, int count);
  void (*storeKv)(const KvTile&, const float* key, const float* value, int token, std::byte* keys, std::byte* values);
  void (*attend)(const AttendArgs&);
  void (*attendToAll)(const EncoderAttendArgs&);
  void (*convolve)(const ConvArgs&);
  void (*scan)(const ScanArgs&);
  FrameKernels frames;

  // For measuring the machine. The last two return the operations that they did.
  void (*readAll)(const std::byte* bytes, size_t size, int streams);
  double (*spinInt8)(int64_t iterations);
  double (*spinFp32)(int64_t iterations);
};

struct InstructionSet {
  std::string_view name;  // as REPRISE_ISA takes it
  std::string_view label;
  const Kernels* kernels;  // null where this build or this processor lacks it
};

// Every set that Reprise knows, best first.
std::span<const InstructionSet> instructionSets();

// The named set; without a name the one in REPRISE_ISA, or else the best here.
const InstructionSet& chooseInstructionSet(std::string_view name);

}  // namespace reprise::cpu
