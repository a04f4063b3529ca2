#include "device/self_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "base/error.h"
#include "formats/codec.h"
#include "program/builder.h"
#include "program/token_picker.h"

namespace reprise {
namespace {

constexpr int kVocabulary = 48;
constexpr int kWidth = 256;  // one block of a K-quant
constexpr int kHeadDim = 64;
// The rows of each step. A prefill, a few rows and one take different kernels, and attention splits at 128 keys.
constexpr std::array kSteps = {126, 3, 1, 1, 1};
constexpr int kPageSize = 128;
constexpr int kPages = 2;
// Of the logits' root mean square. Back ends round some 8-bit activations differently, which costs about a tenth of it.
constexpr float kTolerance = 0.05F;

// Owns the bytes of the weights that it makes up.
class TinyModel {
 public:
  Program write() {
    Builder b(Precision::kStored);
    Value x = b.embedTokens(matrix(kVocabulary, kWidth, DType::kQ80)) * 16;
    x = x + attention(b, b.norm(x, norm()));
    x = x + recurrence(b, b.norm(x, norm()));
    const Value h = b.norm(x, norm());
    const Value hidden = b.gatedLinear(h, weights(64, h, DType::kQ40), weights(64, h, DType::kQ40), Activation::kSilu);
    x = x + linear(hidden, kWidth);
    // Both experts are always chosen, so that no rounding can change the choice.
    x = x + b.experts(x, linear(x, 2, DType::kF32), {expert(), expert()}, 2, true, Activation::kSilu);
    return b.finish(linear(b.norm(x, norm()), kVocabulary, DType::kQ6K));
  }

 private:
  std::vector<float> values(size_t count, float spread, float mean = 0) {
    std::vector<float> result(count);
    for (float& value : result) value = mean + spread * (static_cast<float>(random_() % 2001) / 1000 - 1);
    return result;
  }

  Matrix matrix(int rows, int cols, DType type) {
    std::vector<std::byte>& bytes = storage_.emplace_back(storedBytes(type, int64_t{rows} * cols));
    encodeRow(type, values(static_cast<size_t>(rows) * cols, std::sqrt(3.0F / static_cast<float>(cols))), bytes.data());
    return Matrix({"check", type, {rows, cols}, bytes});
  }

  Norm norm() { return {Norm::Kind::kRms, 1e-5F, values(kWidth, 0.5F, 1)}; }
  LinearWeights weights(int rows, Value x, DType type) { return {matrix(rows, x.width, type), values(rows, 0.1F)}; }
  Value linear(Value x, int rows, DType type = DType::kQ80) { return x.builder->linear(x, weights(rows, x, type)); }
  ExpertWeights expert() {
    return {matrix(32, kWidth, DType::kQ80), matrix(32, kWidth, DType::kQ80), matrix(kWidth, 32, DType::kQ80)};
  }

  Value attention(Builder& b, Value x) {
    const Rope rope{kHeadDim, values(kHeadDim / 2, 0.5F, 0.5F)};
    const Value queries = linear(x, 2 * kHeadDim);
    const Value keys = linear(x, kHeadDim);
    const Value seen = linear(x, kHeadDim, DType::kF16);
    const Value rotated = b.rope(queries, rope);
    return linear(b.attention(rotated, b.rope(keys, rope), seen, {kHeadDim, 0.25F}), kWidth);
  }

  Value recurrence(Builder& b, Value x) {
    const Value mixed = b.causalConv(linear(x, 64), {values(size_t{64} * 4, 0.5F)}, Activation::kSilu);
    const Value steps = linear(x, 2, DType::kF32);
    const Value inputs = b.slice(mixed, 0, 32);
    const Value keys = b.slice(mixed, 32, 16);
    const Value queries = b.slice(mixed, 48, 16);
    return linear(b.stateScan(inputs, keys, queries, steps, {1, {-0.5F, -1}, {0, 0}}), kWidth);
  }

  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): every check must see the same model
  std::deque<std::vector<std::byte>> storage_;
};

void compare(std::span<const float> tested, std::span<const float> trusted, int length) {
  const float size = std::sqrt(std::inner_product(trusted.begin(), trusted.end(), trusted.begin(), 0.0F) / kVocabulary);
  for (size_t token = 0; token < trusted.size(); ++token) {
    if (std::abs(tested[token] - trusted[token]) <= kTolerance * size) continue;
    fail(ErrorKind::kInternal, "after {} tokens of a test model, a logit is {:.3g} where the CPU has {:.3g}.", length,
         tested[token], trusted[token]);
  }
}

}  // namespace

void requireAgreement(const Backend& tested, const Backend& trusted) {
  TinyModel model;
  const Program program = model.write();
  const StepLimits limits = {kSteps.front(), 1, 1, kPages * kPageSize, kPageSize, {kPages}, KvType::kF16, 1};
  const auto testedModel = tested.bind(program, limits);
  const auto trustedModel = trusted.bind(program, limits);
  TokenPicker* picker = testedModel->picker();

  const PageId pages[kPages] = {PageId{1}, PageId{0}};
  const std::span<const PageId> table = pages;
  StepInputs inputs(program, limits);
  int end = 0;
  for (const int rows : kSteps) {
    const int first = end;
    std::vector<int32_t> tokens(rows);
    for (int32_t& token : tokens) token = end++ % kVocabulary;
    inputs.clear();
    inputs.add(tokens, first, {{&table, 1}, SlotId{0}}, 1);
    if (picker != nullptr) picker->order(0, {.keepsLogits = true});
    const std::span<const float> logits = testedModel->step(inputs)[0];
    compare(logits, trustedModel->step(inputs)[0], end);
    if (picker != nullptr && picker->picked(0).token != std::ranges::max_element(logits) - logits.begin()) {
      fail(ErrorKind::kInternal, "after {} tokens of a test model, it did not pick the likeliest token.", end);
    }
  }
}

}  // namespace reprise
