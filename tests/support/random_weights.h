#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <string>
#include <vector>

#include "formats/codec.h"
#include "formats/matrix.h"
#include "program/ops.h"

namespace reprise::testing {

// Makes seeded matrices of any type, and owns their bytes.
class RandomWeights {
 public:
  std::vector<float> vector(size_t size, float spread = 1, float mean = 0) {
    std::uniform_real_distribution<float> uniform(mean - spread, mean + spread);
    std::vector<float> values(size);
    for (float& value : values) value = uniform(random_);
    return values;
  }

  Norm norm(Norm::Kind kind, size_t size) {
    return {kind, 1e-5F, vector(size, 0.5F, 1), kind == Norm::Kind::kLayer ? vector(size) : std::vector<float>()};
  }

  Matrix fromValues(const std::vector<float>& values, int64_t cols, DType type = DType::kF32) {
    std::vector<std::byte>& bytes = storage_.emplace_back(storedBytes(type, std::ssize(values)));
    encodeRow(type, values, bytes.data());
    return view(type, std::ssize(values) / cols, cols);
  }

  // Its products with rows of about 1 are about 1. Quantised blocks are random bytes, so that every code occurs.
  Matrix matrix(int64_t rows, int64_t cols, DType type = DType::kF32) {
    const float spread = 2 / std::sqrt(static_cast<float>(cols));
    const DTypeInfo& info = infoOf(type);
    if (!info.quantized()) return fromValues(vector(rows * cols, spread), cols, type);
    std::vector<std::byte>& bytes = storage_.emplace_back(storedBytes(type, rows * cols));
    // Finding a block of the right size takes many draws, so a few are found and then dealt out.
    const std::vector<std::vector<std::byte>> blocks = randomBlocks(type, spread);
    for (size_t offset = 0; offset < bytes.size(); offset += info.blockBytes) {
      std::ranges::copy(blocks[random_() % blocks.size()], &bytes[offset]);
    }
    return view(type, rows, cols);
  }

  // Rows that 8-bit blocks hold exactly, so that quantising them loses nothing.
  Matrix exactRows(int64_t rows, int64_t cols) {
    std::vector<float> values(rows * cols);
    for (size_t start = 0; start < values.size(); start += 32) {
      const float step = std::ldexp(1.0F, -6 - static_cast<int>(random_() % 3));
      const size_t count = std::min<size_t>(32, values.size() - start);
      for (size_t i = 0; i < count; ++i) values[start + i] = step * (static_cast<float>(random_() % 255) - 127);
      values[start + random_() % count] = random_() % 2 == 0 ? 127 * step : -127 * step;
    }
    return fromValues(values, cols);
  }

  Matrix fromBytes(std::vector<std::byte> bytes, DType type, int64_t rows, int64_t cols) {
    storage_.push_back(std::move(bytes));
    return view(type, rows, cols);
  }

 private:
  Matrix view(DType type, int64_t rows, int64_t cols) const {
    return Matrix({"matrix" + std::to_string(storage_.size()), type, {rows, cols}, storage_.back()});
  }

  std::vector<std::vector<std::byte>> randomBlocks(DType type, float spread) {
    std::vector<std::vector<std::byte>> blocks;
    std::vector<std::byte> block(infoOf(type).blockBytes);
    std::vector<float> values(infoOf(type).blockSize);
    while (blocks.size() < 23) {
      for (std::byte& byte : block) byte = static_cast<std::byte>(random_());
      decodeRow(type, block.data(), values);
      if (!std::ranges::all_of(values, [&](float x) { return std::abs(x) < 2 * spread; })) continue;
      const auto [low, high] = std::ranges::minmax(values);
      if (high - low > spread / 2) blocks.push_back(block);
    }
    return blocks;
  }

  std::mt19937 random_{20261225};
  std::deque<std::vector<std::byte>> storage_;
};

}  // namespace reprise::testing
