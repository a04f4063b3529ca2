#pragma once

#include <cstdint>
#include <span>

namespace reprise {

// Follows one answer, and says which tokens may come next. Both calls come from the engine's thread, in turn, and an
// Error from either ends only that request.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // Bit `id % 32` of word `id / 32` for each of the model's ids, or empty where any may come. At least one bit is set.
  virtual std::span<const uint32_t> allowed() = 0;

  // Takes an allowed token, or the closing tag that a thinking budget forces.
  virtual void accept(int32_t token) = 0;

  // True once nothing can follow, which ends the answer as an end token does.
  virtual bool finished() const = 0;
};

}  // namespace reprise
