#include "backends/cpu/packed_weights.h"

#include <algorithm>

#include "backends/cpu/weight_cache.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"

namespace reprise::cpu {
namespace {

// The source's pages are let go after each batch, so that two copies of the model are never resident.
constexpr size_t kBatchBytes = size_t{4} << 20;
// Smaller models pack in a few milliseconds.
constexpr size_t kSmallestCached = size_t{4} << 20;

PackedMatrix shapeOf(const Weight& weight) {
  return {nullptr, weight.type, static_cast<int>(weight.source.rows()), static_cast<int>(weight.source.cols())};
}

size_t alignedBytes(const PackedMatrix& matrix) { return roundUp(matrix.bytes(), 64); }

size_t sourcePanelBytes(const Matrix& source) { return kPanelChannels * storedBytes(source.type(), source.cols()); }

// Empty where some weights come from no file.
std::string cacheKey(const Program& program) {
  Hasher hasher;
  for (const auto& [source, type] : program.weights) {
    if (!source.tensor().file) return "";
    hasher.add(
        fmt::format("{} {} as {}\n", source.tensor().file->identity(), source.describeView(), infoOf(type).name));
  }
  return fmt::format("v{}-{}", kPanelVersion, hasher.finishHex());
}

void packAll(const Program& program, ThreadPool& pool, const Buffer& packed, const LoadProgress& progress) {
  size_t offset = 0;
  for (const Weight& weight : program.weights) {
    const PackedMatrix shape = shapeOf(weight);
    const size_t bytes = panelBytes(shape.type, shape.columns);
    const int batch = static_cast<int>(ceilDiv(kBatchBytes, sourcePanelBytes(weight.source)));
    for (int first = 0; first < shape.panels(); first += batch) {
      const int end = std::min(first + batch, shape.panels());
      pool.run([&](int /*thread*/) {
        for (int panel = first + pool.nextTask(); panel < end; panel = first + pool.nextTask()) {
          packPanel(weight.source, weight.type, panel, packed.data() + offset + panel * bytes);
        }
      });
      if (const auto& file = weight.source.tensor().file) file->release();
      if (progress) progress(offset + roundUp(end * bytes, 64), packed.size());
    }
    offset += alignedBytes(shape);
  }
}

}  // namespace

size_t PackedWeights::bytes(const Program& program) {
  size_t total = 0;
  for (const Weight& weight : program.weights) total += alignedBytes(shapeOf(weight));
  return total;
}

size_t PackedWeights::packingBytes(const Program& program) {
  size_t most = 0;
  for (const Weight& weight : program.weights) {
    const Matrix& source = weight.source;
    const size_t whole = source.tensor().bytes.size();
    const bool inOrder = source.rowsAreContiguous() && source.tensor().packing == nullptr;
    most = std::max(most, inOrder ? std::min(whole, kBatchBytes + sourcePanelBytes(source)) : whole);
  }
  // The page cache may map a huge page at either end.
  return most + 2 * Buffer::kHugePageBytes;
}

PackedWeights::PackedWeights(const Program& program, ThreadPool& pool, const std::filesystem::path& cacheFolder,
                             const LoadProgress& progress) {
  const size_t total = bytes(program);
  const WeightCache cache(cacheFolder);
  const std::string key = cacheFolder.empty() || total < kSmallestCached ? "" : cacheKey(program);
  // What reading the headers and norms brought in is not needed again.
  for (const Weight& weight : program.weights) {
    if (const auto& file = weight.source.tensor().file) file->release();
  }
  if (!key.empty()) cached_ = cache.find(key, total);
  if (!cached_) {
    packed_ = Buffer(total, Buffer::Pages::kHuge);
    packAll(program, pool, packed_, progress);
    if (!key.empty()) cache.store(key, {packed_.data(), total});
  }
  const std::byte* next = cached_ ? cached_->bytes().data() : packed_.data();
  for (const Weight& weight : program.weights) {
    PackedMatrix& matrix = matrices_.emplace_back(shapeOf(weight));
    matrix.data = next;
    next += alignedBytes(matrix);
  }
}

}  // namespace reprise::cpu
